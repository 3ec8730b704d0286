"""The slides on which a run and the reference differ."""

from collections.abc import Iterable, Sequence
from typing import Any

from gleason_jax.common.vocabulary import GRADES
from gleason_jax.evaluation.study import StudySlide

RUNS = ("A", "B")


def disagreements(slides: Iterable[Sequence[StudySlide]]) -> list[dict[str, Any]]:
    """Those that a run graded wrongly or not at all: missed cancers first, then the largest errors.

    Each slide is given as each run lists it.
    """
    found = []
    for listed in slides:
        assert listed[0].reference
        reference, calls = listed[0].reference.grade, [slide.called.grade if slide.called else None for slide in listed]
        if set(calls) == {reference}:
            continue
        missed_by = [run for run, call in zip(RUNS, calls, strict=False) if reference and call == 0]
        error = max((abs(call - reference) for call in calls if call is not None), default=0)
        case = next((slide.case_name for slide in listed if slide.case_name), None)
        entry = {"slide": listed[0].name, "case": case, "reference": GRADES[reference]}
        grades = [None if call is None else GRADES[call] for call in calls]
        found.append(((not missed_by, -error), {**entry, "grades": grades, "missed_by": missed_by}))
    return [entry for _, entry in sorted(found, key=lambda item: item[0])]
