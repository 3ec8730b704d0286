"""How agreement depends on the second stage: on its thresholds, and on any one reader's labels."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import local_path
from gleason_jax.evaluation.agreement import agreement
from gleason_jax.evaluation.study import Study, StudySlide
from gleason_jax.grading.fitting import MIN_SLIDES_A_GRADE, GradedCells, fit_second_stage, scarce_grades
from gleason_jax.grading.grade import grade_heatmap
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.isup import grade_index
from gleason_jax.grading.metrics import share
from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.models.model import Model

_GRID = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def heatmap_path(slide: StudySlide) -> Path:
    return local_path(slide.row.table).parent / slide.row["heatmap"]


def _heatmap(slide: StudySlide) -> Heatmap:
    try:
        return Heatmap.load(heatmap_path(slide))
    except (OSError, ValueError) as error:
        raise UsageError(f"The heatmap of {slide.name} cannot be read: {error}") from error


def _grades(slides: Sequence[StudySlide], stages: Sequence[tuple[Thresholds, Any]]) -> np.ndarray:
    """`[stages, slides]` of places in `GRADES`. Only one heatmap is held at a time."""
    groups = [[grade_heatmap(heatmap, *stage).grade_group for stage in stages] for heatmap in map(_heatmap, slides)]
    return np.vectorize(grade_index)(groups).T


def threshold_sensitivity(study: Study, model: Model) -> dict[str, Any]:
    """One threshold at a time is moved, while the SVM stays as it is."""
    own, reference = (
        model.settings.thresholds,
        np.array([slide.reference.grade for slide in study.slides if slide.reference]),
    )
    tried = [(field.name, value) for field in fields(own) for value in sorted({*_GRID, getattr(own, field.name)})]
    grades = _grades(study.slides, [(replace(own, **{name: value}), model.svm) for name, value in tried])
    result: dict[str, Any] = {field.name: {"model": getattr(own, field.name), "points": []} for field in fields(own)}
    for (name, value), same in zip(tried, grades == reference, strict=True):
        point = {"threshold": value, "agreement": share(same), "tumor_agreement": share(same[reference > 0])}
        result[name]["points"].append(point)
    return result


def refit_without_each_reader(study: Study, development: Study) -> dict[str, Any]:
    """The thresholds and SVM are fitted to the development slides' reads, and judged on the study's slides."""
    _check_apart(study, development)
    reads = [
        (reader, replace(cells, grade_group=read.grade))
        for slide in development.read_slides
        for cells in [GradedCells.of_heatmap(_heatmap(slide), 0, slide.case)]
        for reader, read in slide.panel.items()
    ]
    if not (readers := sorted({reader for reader, _ in reads} - {""})):
        raise UsageError("The development reference names no readers, so none can be left out.")
    stages = []
    for left_out in (None, *readers):
        kept = [cells for reader, cells in reads if reader != left_out]
        if (stage := fit_second_stage(kept)).svm is None:
            lacking = ", ".join(scarce_grades(kept, MIN_SLIDES_A_GRADE)) or "cases"
            raise UsageError(
                f"The development slides{f' without {left_out}' * bool(left_out)} have too few {lacking} for an SVM."
            )
        stages.append((stage.thresholds, stage.svm))
    with_all, *without = _grades(study.read_slides, stages).tolist()

    def against(grades: list[int], reader: str | None) -> dict[str, Any]:
        compared = ((slide.panel.get(reader) if reader else slide.reference, slide.case) for slide in study.read_slides)
        return agreement(
            [(read.grade, grade, case) for (read, case), grade in zip(compared, grades, strict=True) if read]
        )

    return {
        "development_reads": len(reads),
        "development_left_out": development.left_out,
        "with_all_vs_reference": against(with_all, None),
        "without": {
            reader: {
                "reads_left_out": sum(name == reader for name, _ in reads),
                "vs_reference": against(grades, None),
                "vs_reader": against(grades, reader),
                "with_all_vs_reader": against(with_all, reader),
            }
            for reader, grades in zip(readers, without, strict=True)
        },
    }


def _check_apart(study: Study, development: Study) -> None:
    def marks(slide: StudySlide) -> set[str]:
        # A heatmap's name starts with its slide's, and a hash of the slide's full path.
        return {slide.case, heatmap_path(slide).name.rpartition("-")[0]}

    judged = {mark for slide in study.read_slides for mark in marks(slide)}
    if shared := [slide.name for slide in development.read_slides if marks(slide) & judged]:
        raise UsageError(
            f"{len(shared)} development slides, such as {shared[0]}, share a case with the slides that are judged."
        )
    if len({slide.row["model"] for one in (study, development) for slide in one.read_slides}) > 1:
        raise UsageError("The development slides and the judged ones must be graded by one and the same model.")
