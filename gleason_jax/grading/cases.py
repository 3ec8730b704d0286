"""A case's figures, from the gradings and cores of its slides."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from gleason_jax.grading.cores import Core
from gleason_jax.grading.grade import Grading, combine_gradings, highest_grading


@dataclass(frozen=True)
class CaseSlide:
    """What a graded slide gives to its case."""

    grading: Grading
    tissue_mm2: float
    # Empty and `None` for a slide that was graded before cores were found.
    cores: tuple[Core, ...] = ()
    core_count: int | None = None
    # Slides with the same value are levels of the same cores. `None` stands alone.
    specimen: Hashable | None = None


@dataclass(frozen=True)
class CaseGrading:
    """Each core counts once, on however many sections and slides it lies."""

    # The highest of any slide or core.
    highest: Grading
    # The pooled tumor's shares, and the score that they give, which is never above the highest.
    pooled: Grading
    overall: Grading
    # `None` if the cores of some slide are not known.
    cores: int | None = None
    positive_cores: int | None = None
    # `None` for non-tumor too. They may be of different cores.
    greatest_involved_pct: float | None = None
    greatest_tumor_length_mm: float | None = None


def grade_case(slides: Sequence[CaseSlide]) -> CaseGrading:
    """The figures of a case with at least one graded slide."""
    by_specimen = defaultdict(list)
    for slide in slides:
        by_specimen[object() if slide.specimen is None else slide.specimen].append(slide)
    specimens, cores = by_specimen.values(), [core for slide in slides for core in slide.cores]
    highest = highest_grading([slide.grading for slide in slides] + [core.grading for core in cores])
    pooled = combine_gradings(
        (part.grading, part.tissue_mm2 / len(levels))
        for levels in specimens
        for slide in levels
        for part in slide.cores or [slide]
    )
    # Pooling 4+4 with 3+5 can give 4+5, which no core has. And 0.2.0 could store a tumor grade with no shares.
    is_between = pooled.is_tumor and highest_grading([highest, pooled]) is highest
    case = CaseGrading(highest, pooled, pooled if is_between else highest)
    if not all(slide.cores for slide in slides):
        return case
    positive = [core for core in cores if core.grading.is_tumor]
    return replace(
        case,
        cores=sum(max(slide.core_count or 0 for slide in levels) for levels in specimens),
        positive_cores=sum(max(count_positive(slide.cores) for slide in levels) for levels in specimens),
        greatest_involved_pct=max((core.involved_pct for core in positive), default=None),
        greatest_tumor_length_mm=max((core.tumor_length_mm for core in positive), default=None),
    )


def count_positive(cores: Sequence[Core]) -> int:
    """How many of the cores hold tumor."""
    return sum(core.grading.is_tumor for core in cores)
