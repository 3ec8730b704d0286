"""Telling files apart, and writing them so that a reader never sees half of one."""

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gleason_jax.common.locations import Location
from gleason_jax.common.remote.file import RemoteFile

SAMPLE_BYTES = 1 << 16
_SAMPLES = 16


def digest(*facts: object) -> str:
    """A short hash of values that print alike on every machine."""
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def fingerprint(path: Location, samples: int = _SAMPLES) -> str:
    """A hash of a file's size and of samples spread over it: the same for a renamed copy, and quick for a slide."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        found = hashlib.sha256(str(size).encode())
        offsets = *range(0, size, max(size // samples, SAMPLE_BYTES)), max(size - SAMPLE_BYTES, 0)
        if isinstance(file, RemoteFile):
            file.expect((offset, offset + SAMPLE_BYTES) for offset in offsets)
        for offset in offsets:
            file.seek(offset)
            found.update(file.read(SAMPLE_BYTES))
    return found.hexdigest()[:16]


def checksum_and_fingerprint(path: Path) -> tuple[int, str]:
    """A CRC of every byte, and the `fingerprint`, from one reading. A sixteenth of the file is in memory at a time."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        checksum, sampled, end = 0, hashlib.sha256(str(size).encode()), b""
        while block := file.read(max(size // _SAMPLES, SAMPLE_BYTES)):
            checksum, end = zlib.crc32(block, checksum), (end + block[-SAMPLE_BYTES:])[-SAMPLE_BYTES:]
            sampled.update(block[:SAMPLE_BYTES])
    sampled.update(end)
    return checksum, sampled.hexdigest()[:16]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(value, indent=2) + "\n")
