"""Synthetic biopsies for timing a cohort."""

import shutil
from pathlib import Path

from gleason_jax.common.threads import map_ahead, usable_cores
from gleason_jax.slides.synthetic import STANDARD_AREA_MM2, write_synthetic_biopsy

DISTINCT_SLIDES = 8


def generate_biopsies(folder: Path, count: int, area_mm2: float = STANDARD_AREA_MM2) -> list[Path]:
    """Drawing one takes far longer than grading it, so all but the first few are copies. Each is graded anew."""
    folder.mkdir(exist_ok=True)
    paths = [folder / f"synthetic_{number}.tiff" for number in range(count)]
    drawn = range(min(count, DISTINCT_SLIDES))
    list(map_ahead(lambda seed: write_synthetic_biopsy(paths[seed], area_mm2, seed), drawn, usable_cores()))
    for number in range(len(drawn), count):
        shutil.copyfile(paths[number % len(drawn)], paths[number])
    return paths
