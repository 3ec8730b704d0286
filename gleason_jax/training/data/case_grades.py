"""Grades that a table gives for whole cases. Such a grade is that of the case's highest slide."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import Location
from gleason_jax.tables import StatedGrade, name_key
from gleason_jax.training.data.source import Source

CASE_GRADE = "case_grade"
# The slides of a tumor case mostly differ, so this many that repeat their case's grade are no accident.
_TELLING_REPEATS = 5


def with_case_grades(sources: Sequence[Source], table: Location) -> list[Source]:
    """Spreads a case's grade to all its slides. It is a slide's own too if it is benign, or the case's only slide."""
    settled = {}
    for slides in _by_case(sources):
        if grade := _one_grade(slides, table):
            is_own = not grade.group or len(slides) == 1
            for slide in slides:
                own = slide.grade or (grade if is_own else None)
                settled[slide.image] = replace(slide.with_grade(own), case_grade=grade)
    return [settled.get(source.image, source) for source in sources]


def with_repeated_grades_as_cases(sources: Sequence[Source], table: Location) -> list[Source]:
    """Takes the grades for those of cases if no case's slides ever differ, as when a report's grade is filled down."""
    cases = _by_case(sources)
    repeats = sum(len(slides) - 1 for slides in cases if slides[0].grade_group)
    if (
        repeats < _TELLING_REPEATS
        or any(source.has_outlines or source.is_patch for source in sources)
        or any(len({(slide.grade, slide.pattern_shares) for slide in slides}) > 1 for slides in cases)
    ):
        return list(sources)
    logging.getLogger(__name__).warning(
        "%s: all slides of each case have the same grade, so it is taken for the grade of the case's highest slide. "
        "If each slide was graded by itself, add an empty %s column.",
        table,
        CASE_GRADE,
    )
    return [replace(source.with_grade(None), case_grade=source.grade) if source.case else source for source in sources]


def _by_case(sources: Sequence[Source]) -> list[list[Source]]:
    cases = defaultdict(list)
    for source in sources:
        if source.case:
            cases[name_key(source.case)].append(source)
    return list(cases.values())


def _one_grade(slides: Sequence[Source], table: Location) -> StatedGrade | None:
    grades = {slide.case_grade for slide in slides if slide.case_grade}
    if not grades:
        return None
    if len({grade.group for grade in grades}) > 1 or len({grade.score for grade in grades} - {None}) > 1:
        raise UsageError(f"{table}: the rows of case {slides[0].case} differ in {CASE_GRADE}.")
    grade = max(grades, key=lambda grade: (bool(grade.score), not grade.is_4_or_5))
    if higher := [slide for slide in slides if (slide.grade_group or 0) > grade.group + grade.is_4_or_5]:
        raise UsageError(
            f"{table}: {higher[0].image.name} has a higher grade than its {CASE_GRADE}, "
            "which must be that of the case's highest slide."
        )
    return grade
