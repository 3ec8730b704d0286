import errno
import os
import sys
import threading
from contextlib import closing

import pytest

from gleason_jax.slides import readers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has sizes for pipes")
fcntl = pytest.importorskip("fcntl")


def megabytes(count, _on_tile):
    return bytes(range(256)) * 4096 * count


@pytest.fixture
def started(monkeypatch):
    """The readers that the test starts, once they are idle."""
    monkeypatch.setattr(readers, "_idle", idle := [])
    yield idle
    for reader in idle:
        reader.process.kill()


def test_reading_works_when_the_users_quota_for_pipes_is_spent(started, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(fcntl, "fcntl", refuse)
    with closing(readers.Readers()) as reading:
        assert reading.call(megabytes, 3) == megabytes(3, None)


def test_only_so_many_pipes_are_widened_and_their_room_comes_back(monkeypatch):
    monkeypatch.setattr(readers, "_wide_pipes", threading.Semaphore(1))
    monkeypatch.setattr(fcntl, "fcntl", lambda pipe, *_: widened.append(pipe))
    widened = []
    with readers._widened("first"), readers._widened("second"):
        pass
    with readers._widened("third"):
        assert widened == ["first", "third"]
