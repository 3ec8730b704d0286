"""Two runs against one reference, slide by slide."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from gleason_jax.common.errors import UsageError
from gleason_jax.common.vocabulary import GRADES
from gleason_jax.evaluation.disagreements import RUNS, disagreements
from gleason_jax.evaluation.gleason import FORMAT_VERSION, subgroups
from gleason_jax.evaluation.study import SEEN, Study, StudySlide, describe_left_out
from gleason_jax.grading.comparison import compare, tally

# One slide as each run lists it.
_Pair = tuple[StudySlide, StudySlide]


def compare_runs(studies: Sequence[Study], by: Sequence[str], include_seen: bool) -> dict[str, Any]:
    """Scores the slides that both runs graded, but for the cases that either model has seen.

    The two studies must have the same reference, and must have been loaded with their seen slides.
    """
    first, second = ({(row.place, row.line): s for s in one.listed if (row := s.reference_row)} for one in studies)
    pairs = [(first[place], second[place]) for place in first if place in second]
    seen = [slide for study in studies for slide in _named(study, study.seen)]
    seen_cases = set() if include_seen else _cases_of(seen, pairs)
    left_out, kept = _left_out_of_either(studies), []
    for pair in (pair for pair in pairs if pair[0].reference):
        if seen_cases.isdisjoint(slide.case for slide in pair):
            kept.append(pair)
        else:
            left_out[f"of a case {SEEN} by A or B"].append(pair[0].name)
    if not (scored := [pair for pair in kept if all(slide.called for slide in pair)]):
        raise UsageError(f"No slide with a reference and both runs' grades is left: {describe_left_out(left_out)}")
    unchecked = [set(study.unchecked) for study in studies]
    pair_of = {pair[0].name: pair for pair in scored}
    return {
        "format_version": FORMAT_VERSION,
        "models": [sorted({pair[side].row["model"] for pair in scored} - {""}) for side in (0, 1)],
        **_compare(scored),
        "subgroups": {
            column: {name: _compare([pair_of[slide.name] for slide in some]) for name, some in groups.items()}
            for column, groups in subgroups([a for a, _ in scored], by).items()
        },
        "disagreements": disagreements(kept),
        "left_out": dict(left_out),
        "seen_in_training": list(dict.fromkeys(slide.name for slide in seen)),
        "includes_seen": include_seen,
        "unchecked": [a.name for a, b in scored if a.name in unchecked[0] or b.name in unchecked[1]],
    }


def _named(study: Study, names: Sequence[str]) -> list[StudySlide]:
    by_name = {slide.name: slide for slide in study.listed}
    return [by_name[name] for name in names]


def _cases_of(slides: Sequence[StudySlide], pairs: Sequence[_Pair]) -> set[str]:
    """Their cases by either run's table, since only one of the two may name cases."""
    own = {slide.case for slide in slides}
    return own | {slide.case for pair in pairs if own.intersection(s.case for s in pair) for slide in pair}


def _left_out_of_either(studies: Sequence[Study]) -> defaultdict[str, list[str]]:
    left_out = defaultdict[str, list[str]](list)
    for reason in dict.fromkeys(reason for study in studies for reason in study.left_out):
        each = [study.left_out.get(reason) for study in studies]
        if each[0] and each[0] == each[1]:
            left_out[reason] = each[0]
        else:
            left_out |= {f"{reason} in {run}": names for run, names in zip(RUNS, each, strict=True) if names}
    return left_out


def _compare(pairs: Sequence[_Pair]) -> dict[str, Any]:
    tallies = [
        [tally([s.reference.grade], [s.called.grade], len(GRADES)) for s in pair if s.reference and s.called]
        for pair in pairs
    ]
    return compare(np.array(tallies), [(a if a.case_name else b).case for a, b in pairs])
