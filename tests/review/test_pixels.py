"""The tiles that the server cuts."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import simplejpeg
from PIL import Image

from gleason_jax.review import open_slides
from gleason_jax.review.pixels import Abandoned, OpenSlide, Pixels
from gleason_jax.slides.identity import file_state
from tests import drawing
from tests.review.conftest import HOSTILE, grade_as_gp3


def assert_shows(tile, pixels, step=1):
    expected = np.asarray(Image.fromarray(pixels).reduce(step))[:512, :512].astype(int)
    found = simplejpeg.decode_jpeg(tile)[: len(expected), : expected.shape[1]]
    assert np.abs(found - expected).mean() < 3


def test_every_level_shows_the_slides_own_pixels_even_if_it_was_not_graded(ana):
    for name, seed, mpp in ((HOSTILE, 3, [1, 1]), ("sizeless.tif", 4, None)):
        slide, pixels = ana.slide(name), drawing.biopsy(seed)
        assert (slide["viewer"]["mpp"], slide["problem"]) == (mpp, "")
        assert slide["tiles"]["steps"] == [[1, 1], [2, 2], [4, 4]]
        assert_shows(ana.tile(slide, 0, 1, 0).content, pixels[:, 512:])
        assert_shows(ana.tile(slide, 2, 0, 0).content, pixels, 4)
    assert [ana.tile(slide, *place).status_code for place in ((3, 0, 0), (0, 3, 0), (0, 0, -1))] == [404] * 3
    assert ana.slide("blank.tif")["tiles"]
    assert "damaged" in ana.slide("cut.tif")["problem"] and "no longer at" in ana.slide("lost.tif")["problem"]


def test_damage_that_grading_did_not_meet_is_named_and_spoils_only_its_tile(graded, tmp_path, reader_of):
    path = drawing.write_slide(tmp_path / "s.tif", drawing.biopsy().repeat(2, 0).repeat(2, 1), 0.5)
    drawing.overwrite_tile(path, 0, 4, b"\xff" * 40)
    grade_as_gp3(path, tmp_path / "out", graded / "tumor")
    slide = (ana := reader_of(tmp_path / "out")).slide("s.tif")
    assert (answer := ana.tile(slide, 0, 0, 0)).status_code == 409 and "column 0, row 0" in answer.text
    assert ana.tile(slide, 0, 1, 1).status_code == 200
    next((tmp_path / "out" / "heatmaps").iterdir()).write_bytes(b"PK")
    assert "heatmap cannot be read" in (slide := ana.slide("s.tif"))["problem"] and slide["tiles"]


def test_without_a_pyramid_coarse_tiles_are_made_in_small_steps_that_can_be_abandoned(tmp_path, monkeypatch):
    pixels = drawing.texture(1100, 2100, grain=60)
    path = drawing.write_slide(tmp_path / "flat.tif", pixels, downsamples=(1,), compression=None)
    monkeypatch.setattr(open_slides, "_MOST_SOURCE_PX", 1024**2)
    monkeypatch.setattr(open_slides, "_open", {})
    slide = OpenSlide(path, stamp := file_state(path), "", open_slides.read_layout(path, stamp, lambda: None))
    assert slide.layout.is_direct == (True, True, False, False)
    server, steps = Pixels(), []
    monkeypatch.setattr(server._readers, "call", lambda read, *values: steps.append(values[2:]) or read(*values, None))

    async def top_tile(most_steps):
        async def is_abandoned():
            return len(steps) >= most_steps

        return await server.tile(slide, (3, 0, 0), is_abandoned)

    async def look_twice():
        with pytest.raises(Abandoned):
            await top_tile(2)
        assert len(steps) == 2
        return await asyncio.gather(top_tile(99), top_tile(99))

    # Playwright may have an event loop on this thread.
    with ThreadPoolExecutor(1) as thread:
        first, second = thread.submit(asyncio.run, look_twice()).result()
    assert first == second and sorted(steps) == [((2, 2), column, row) for column in range(3) for row in range(2)]
    assert_shows(first, pixels[:1096, :2096], 8)
    for _, stack in open_slides._open.values():
        stack.close()


def test_a_click_takes_the_models_whole_region(ana):
    def rings(x, y):
        return ana.client.get(f"/api/slides/{ana.keys['cropped.tif']}/region?x={x}&y={y}").json()["rings"]

    assert [sorted(ring) for ring in rings(500, 300)] == [[[384, 192], [384, 448], [896, 192], [896, 448]]]
    assert rings(10, 10) == rings(-5, 10**9) == []


def test_the_server_loads_no_jax():
    check = "import sys, gleason_jax.cli.main, gleason_jax.review.server; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
