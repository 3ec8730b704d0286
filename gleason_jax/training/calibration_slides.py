"""The graded slides that a model is recalibrated on, and whether they can serve."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from gleason_jax.common.errors import UsageError
from gleason_jax.common.files import fingerprint
from gleason_jax.common.locations import Location
from gleason_jax.common.vocabulary import Context
from gleason_jax.grading.fitting import FOLDS, MIN_SLIDES_A_GRADE, GradedCells
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.inference.engine import Engine
from gleason_jax.models.model import Model
from gleason_jax.pipeline.heatmaps import map_slides
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.tables import name_key
from gleason_jax.training.comparison import TEST
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import TRAIN, DataOptions, Source
from gleason_jax.training.workspace import OnProgress

# For each threshold, the lowest Grade Group that bears on it, and the groups below which it can draw a line.
_LINES = {"non_tumor": (0, (1,)), "gp4_over_gp3": (1, (2, 3)), "gp5_over_gp3": (1, (5,)), "gp5_over_gp4": (1, (5,))}


@dataclass
class CalibrationSlides:
    """Slides of the train and test splits, each with its fingerprint and its cells. `left_out` gives reasons."""

    context: Context
    sources: list[Source] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)
    cells: list[GradedCells] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)

    def admits(self, source: Source) -> bool:
        """Whether the slide has a grade of its own and a split that is used. If not, it is noted as left out."""
        if source.grade and source.split in (TRAIN, TEST):
            return True
        ungraded = "Only its case has a grade." if source.case_grade else "It has no true grade."
        self.left_out[str(source.image)] = f"It is in the {source.split} split." if source.grade else ungraded
        return False

    def add(self, source: Source, fingerprint: str, heatmap: Heatmap) -> None:
        self.sources.append(source)
        self.fingerprints.append(fingerprint)
        cells = GradedCells.of_heatmap(heatmap, source.grade_group or 0, "", source.pattern_shares)
        self.cells.append(replace(cells, is_group_exact=not source.is_4_or_5))

    def with_cases(self) -> list[GradedCells]:
        """Each slide's cells, with its case."""
        cases = _cases(self.sources, self.fingerprints)
        return [replace(cells, case=case) for cells, case in zip(self.cells, cases, strict=True)]


def map_graded_slides(
    model: Model, data: Sequence[Location], options: DataOptions, on_progress: OnProgress
) -> CalibrationSlides:
    """Runs the networks on the slides that tables list, once it is certain that there are enough."""
    slides = CalibrationSlides(model.settings.context)
    sources = list(filter(slides.admits, find_sources(data, options)))
    fingerprints = {source.image: fingerprint(source.image) for source in sources}
    stained = [source for source in sources if not source.is_other_stain]
    check_slides(model, stained, [fingerprints[source.image] for source in stained], slides.left_out)
    requests = [SlideRequest(source.image, options.mpp, source.mpp, source.stain) for source in sources]
    for done, (source, mapped) in enumerate(zip(sources, map_slides(Engine(model), requests), strict=True), start=1):
        if mapped.heatmap:
            slides.add(source, fingerprints[source.image], mapped.heatmap)
        else:
            slides.left_out[str(source.image)] = mapped.message
        on_progress("Heatmaps", done, len(sources))
    return slides


def check_slides(
    model: Model, sources: Sequence[Source], fingerprints: Sequence[str], left_out: dict[str, str]
) -> None:
    """Refuses a train split that the networks have seen, or that is too small to move any threshold."""
    rows = list(zip(sources, fingerprints, _cases(sources, fingerprints), strict=True))
    training, seen = [row for row in rows if row[0].split == TRAIN], set(model.settings.trained_on)
    if known := [source.image for source, found, _ in training if found in seen]:
        raise UsageError(
            f"The networks were trained on {len(known)} of these slides, such as {known[0]}. Leave those out."
        )
    cases = len({case for _, _, case in training})
    has = f"The train split has {len(training)} graded slides of {cases} cases."
    if len(rows) > len(training):
        has += f" The test split's {len(rows) - len(training)} are only scored."
    if left_out:
        slide, reason = next(iter(left_out.items()))
        has += f" {len(left_out)} more are left out, such as {slide}: {reason}"
    if cases < FOLDS:
        raise UsageError(f"Recalibrating needs at least {FOLDS} cases. {has}")
    if len(undetermined_thresholds([source.grade_group or 0 for source, _, _ in training])) == len(_LINES):
        needed = f"{MIN_SLIDES_A_GRADE} slides on each side of a threshold, such as benign and tumor"
        raise UsageError(f"Recalibrating needs {needed}. {has}")


def undetermined_thresholds(grade_groups: Sequence[int]) -> list[str]:
    """The thresholds that have too few of these slides on one side. The other side would push them to their limits."""
    counts = np.bincount(grade_groups, minlength=6)
    return [
        name
        for name, (lowest, lines) in _LINES.items()
        if all(min(counts[lowest:line].sum(), counts[line:].sum()) < MIN_SLIDES_A_GRADE for line in lines)
    ]


def _cases(sources: Sequence[Source], fingerprints: Sequence[str]) -> list[str]:
    """One name for the slides that share a case ID or are the same file. A case in both splits is an error."""
    names = [f"case {name_key(source.case)}" if source.case else None for source in sources]
    groups = DisjointSet([*fingerprints, *filter(None, names)])
    for found, name in zip(fingerprints, names, strict=True):
        groups.merge(found, name or found)
    cases, first_of = [groups[found] for found in fingerprints], dict[str, Source]()
    for case, source in zip(cases, sources, strict=True):
        if (other := first_of.setdefault(case, source)).split != source.split:
            raise UsageError(f"{other.image} and {source.image} are one case or one file, but in two splits.")
    return cases
