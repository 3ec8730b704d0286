import pytest

import gleason_jax
from gleason_jax.inference.engine import Engine
from tests import drawing


@pytest.fixture(scope="session")
def grader():
    return gleason_jax.Grader()


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """Forty small slides that differ. Two are bad."""
    folder = tmp_path_factory.mktemp("archive")
    for number in range(40):
        pixels = drawing.blank(256, 320)
        pixels[64:192, 64:256] = drawing.texture(128, 192, number, grain=2 + number % 9)
        pixels[192 - 4 * (number // 8) :] = pixels[:, 256 - 4 * (number % 8) :] = drawing.GLASS
        drawing.write_slide(folder / f"{number:02}.tif", pixels, None if number == 7 else 2)
    (folder / "23.tif").write_bytes((folder / "23.tif").read_bytes()[:9000])
    return folder


@pytest.fixture(scope="session")
def unbroken(grader, archive, tmp_path_factory):
    """The folder of one plain run on the archive."""
    run = grader.grade(archive, tmp_path_factory.mktemp("unbroken"))
    assert len(run.failed) == 2 and len({slide.tissue_mm2 for slide in run.slides}) > 25
    return run.table.parent


@pytest.fixture
def networked(monkeypatch):
    """A list that gets an entry for each chunk that goes through the network."""
    chunks, real = [], Engine.outputs
    monkeypatch.setattr(Engine, "outputs", lambda self, some, pixels: chunks.extend(some) or real(self, some, pixels))
    return chunks
