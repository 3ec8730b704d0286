import zlib

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from gleason_jax.common.files import SAMPLE_BYTES, digest, fingerprint
from gleason_jax.pipeline import worker
from gleason_jax.pipeline.finishing import finish_slide
from gleason_jax.slides.identity import identify
from gleason_jax.slides.readers import Readers
from tests.command import assert_same_tables


@given(st.integers(0, 40), st.integers(0, SAMPLE_BYTES))
@example(16, 0)
@example(32, 1)
def test_one_reading_gives_the_hashes_that_models_and_results_have_stored(tmp_path_factory, samples, rest):
    content = np.random.default_rng(rest).bytes(samples * SAMPLE_BYTES + rest)
    (path := tmp_path_factory.getbasetemp() / "hashed.tif").write_bytes(content)
    assert identify(path) == (f"{len(content)}-{digest([zlib.crc32(content)])}", fingerprint(path))
    assert identify(path.with_name("absent.tif")) == ("", "")


def test_with_many_cores_readers_finish_the_slides_alike(grader, archive, tmp_path, monkeypatch):
    slides, called, call = [archive / f"{number}.tif" for number in (21, 22, 23, 24)], [], Readers.call
    monkeypatch.setattr(Readers, "call", lambda self, *job: called.append(job[0]) or call(self, *job))
    runs = []
    for cores, in_readers in ((7, 0), (8, 3)):
        monkeypatch.setattr(worker, "usable_cores", lambda cores=cores: cores)
        runs.append(grader.grade(slides, tmp_path / str(cores)))
        assert called.count(finish_slide) == in_readers
    assert_same_tables(*(run.folder for run in runs))
    for one, other in zip(*(run.slides for run in runs), strict=True):
        assert (one.content, one.cores) == (other.content, other.cores)
        np.testing.assert_array_equal(one.picture, other.picture)
