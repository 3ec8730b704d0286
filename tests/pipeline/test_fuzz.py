"""Seeded damage to slides and tables. Each must end in a whole result or a message that names a cause."""

import random
import resource

import numpy as np
import openpyxl
import psutil
import pytest
from PIL import Image

from gleason_jax.common.errors import UsageError
from gleason_jax.slides.requests import collect_requests
from tests import drawing
from tests.slide_files import page, write_pages


def damaged(content, chance):
    """Most changes fall near the ends, where the headers are."""
    content = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        near = min(len(content), 400)
        place = chance.choice(
            [chance.randrange(near), len(content) - 1 - chance.randrange(near), chance.randrange(len(content))]
        )
        filling = chance.choice([chance.randbytes(chance.choice([1, 1, 4, 60])), b"\xff" * 4, b"\0" * 4])
        content[place : place + chance.choice([len(filling), len(filling), 0])] = filling
    return content[: chance.randrange(len(content))] if chance.random() < 0.15 else content


def check_damaged_slides(grader, originals, folder, copies):
    chance = random.Random(0)
    for original in originals:
        for number in range(copies):
            (folder / f"{original.stem}{number}").mkdir(parents=True)
            (folder / f"{original.stem}{number}" / original.name).write_bytes(damaged(original.read_bytes(), chance))
    slides = grader.grade(folder, folder.with_name("out"), mpp=2, timeout=60).slides
    assert len(slides) == copies * len(originals)
    unnamed = ("cannot be read", "crashed", "no progress")
    assert not [(slide.slide, slide.message) for slide in slides if any(words in slide.message for words in unnamed)]
    assert all(slide.grading or slide.message for slide in slides)
    assert np.mean([slide.status == "failed" for slide in slides]) > 0.4
    assert max(reader.memory_info().rss for reader in psutil.Process().children()) < 1e9


def test_damaged_slides(grader, tmp_path):
    pixels = drawing.texture(128, 192, grain=4)
    Image.fromarray(pixels).save(tmp_path / "png.png")
    Image.fromarray(pixels).save(tmp_path / "jpg.jpg")
    originals = [
        drawing.write_slide(tmp_path / "jpeg.tif", pixels, 2, compression="jpeg"),
        drawing.write_slide(tmp_path / "strips.tif", pixels, 2, tile=None, rowsperstrip=16),
        drawing.write_slide(tmp_path / "big.ome.tif", pixels, 2, (1,), metadata={}),
        drawing.write_slide(tmp_path / "vendor.scn", pixels, 2),
        write_pages(tmp_path / "scenes.tif", page(pixels, 2), page(pixels[::2, ::2], 2), page(pixels[:64, :96], 2)),
        *tmp_path.glob("*g.*g"),
    ]
    check_damaged_slides(grader, originals, tmp_path / "in", 30)


def test_damaged_dicom(grader, data, tmp_path):
    largest = max((data / "scanners" / "CMU-1-Small-Region-dicom").iterdir(), key=lambda path: path.stat().st_size)
    chance, slides = random.Random(0), []
    for number in range(12):
        content = largest.read_bytes()
        (tmp_path / str(number)).mkdir()
        slides.append(tmp_path / str(number) / "s.dcm")
        slides[-1].write_bytes(
            content[: chance.randrange(len(content))] if number % 2 else damaged(content[:4000], chance)
        )
    results = grader.grade(slides, tmp_path / "out").slides
    assert all(result.status == "failed" and "damaged" in result.message for result in results)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_damaged_tables(tmp_path, suffix):
    lines = [("slide", "mpp", "stain", "case"), *((f'sub/"{n}".svs', "0.5", "H&E", f"00{n}") for n in range(9))]
    table, chance, refused = tmp_path / f"m{suffix}", random.Random(0), 0
    if suffix == ".csv":
        table.write_text("\n".join(map(",".join, lines)))
    else:
        workbook = openpyxl.Workbook()
        for line in lines:
            workbook.active.append(line)
        workbook.save(table)
    content, memory_kb = table.read_bytes(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(300):
        table.write_bytes(damaged(content, chance))
        try:
            assert collect_requests([table])
        except UsageError as error:
            assert table.name in str(error) or "listed twice" in str(error)
            refused += 1
    assert refused > 100 and resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < memory_kb + 200_000
