"""Stands in, inside a reader process, for a decoder or a disk that fails on crash.tif, hang.tif and full.tif."""

import errno
import os
import signal
import time

from gleason_jax.slides.survey import survey_slide
from gleason_jax.training.data.ingest import Ingest


def fail_on(path):
    if path.stem == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if path.stem == "full":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if path.stem == "hang":
        time.sleep(600)


class FailingIngest(Ingest):
    """Fails once it has begun to write pixels."""

    def __call__(self, on_tile):
        def after_tile():
            if self.outputs[0].path.exists():
                fail_on(self.source.image)
            on_tile()

        super().__call__(after_tile)


def failing_survey(request, *arguments):
    fail_on(request.path)
    return survey_slide(request, *arguments)
