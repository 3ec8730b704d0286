"""The seconds that each call of the Python API takes, on a small and a large input, once it is warm.

    python -m benchmarks.python_api

The slides are synthetic. The cohorts' rows are copies of one result, eight to a case.
"""

import pickle
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
import tifffile
import typer

import gleason_jax
from benchmarks.machine import show
from benchmarks.timing import medians_in_turns
from gleason_jax.common.vocabulary import GRADES
from gleason_jax.results.plans import Plan, PlannedSlide, Shard
from gleason_jax.results.slide_files import FinishedSlide
from gleason_jax.results.store import ResultStore

_MPP = 0.5
_SLIDES_A_CASE = 8


def main(small_mm2: float = 1, large_mm2: float = 6, few: int = 10, many: int = 10_000, repeats: int = 2) -> None:
    grader, found = gleason_jax.Grader(), {}
    with tempfile.TemporaryDirectory() as scratch:
        for area_mm2 in (small_mm2, large_mm2):
            slide = gleason_jax.draw_biopsy(Path(scratch, f"{area_mm2:g}.tiff"), area_mm2=area_mm2)
            found[f"{area_mm2:g} mm2"] = _measure_slide(grader, slide, repeats)
        (result,) = grader.grade(slide).slides
        for count in (few, many):
            found[f"{count} slides"] = _measure_cohort(_cohort(Path(scratch, str(count)), result, count))
    starts = {"import": ["-c", "import gleason_jax"], "help": ["-m", "gleason_jax", "grade", "--help"]}
    jobs = {name: lambda words=words: _python(words) for name, words in starts.items()}
    show({**found, "new process": medians_in_turns(jobs, repeats)})


def _measure_slide(grader: gleason_jax.Grader, slide: Path, repeats: int) -> dict[str, float]:
    pixels, (result,) = tifffile.imread(slide), grader.grade(slide).slides
    jobs = {
        "grade into a folder": lambda: grader.grade(slide, tempfile.mkdtemp(dir=slide.parent)),
        "grade without a folder": lambda: grader.grade(slide),
        "grade an array": lambda: grader.grade(pixels, mpp=_MPP),
        "probabilities": lambda: result.probabilities,
        "picture": lambda: result.picture and result.picture.load(),
        "show": result._repr_html_,
    }
    sizes = {"array_mb": pixels.nbytes / 1e6, "held_in_memory_mb": len(pickle.dumps(result)) / 1e6}
    return sizes | medians_in_turns(jobs, repeats)


def _cohort(folder: Path, result: gleason_jax.SlideResult, count: int) -> Path:
    store = ResultStore.create(folder)
    slides = tuple(PlannedSlide(str(n), f"{n}.svs", f"case {n // _SLIDES_A_CASE}", ("same",) * 2) for n in range(count))
    store.start(Plan(result.model, slides), Shard(), {})
    for planned in slides:
        store.add(planned, "same", FinishedSlide(replace(result, slide=planned.slide)))
    store.write_tables()
    return folder


def _measure_cohort(folder: Path) -> dict[str, float]:
    run = gleason_jax.load_results(folder)
    reference = pd.DataFrame({"slide": one.slide, "grade": GRADES[n % len(GRADES)]} for n, one in enumerate(run.slides))
    frame = run.to_pandas()
    jobs = {
        "load_results": lambda: gleason_jax.load_results(folder),
        "to_pandas": run.to_pandas,
        "to_pandas of cases": lambda: run.to_pandas("cases"),
        "show": run._repr_html_,
        "evaluate two frames": lambda: gleason_jax.evaluate(frame, reference),
    }
    return medians_in_turns(jobs, 1)


def _python(words: list[str]) -> None:
    subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    typer.run(main)
