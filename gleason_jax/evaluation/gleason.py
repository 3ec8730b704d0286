"""All of a Gleason study's figures."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import local_path
from gleason_jax.evaluation.agreement import CURVES, GROUPS, agreement, roc_curves
from gleason_jax.evaluation.disagreements import disagreements
from gleason_jax.evaluation.readers import compare_readers
from gleason_jax.evaluation.study import Study, StudySlide
from gleason_jax.models.model import Model
from gleason_jax.tables import column_name, columns, name_key

FORMAT_VERSION = 1
MAX_SUBGROUPS = 50


def evaluate(study: Study, by: Sequence[str], model: Model, development: Study | None = None) -> dict[str, Any]:
    """`not_computed` says why a part is missing. `model` serves only if it is the one that gave the grades."""
    slides, missing = study.slides, {}
    result: dict[str, Any] = {"format_version": FORMAT_VERSION, **_agreement(slides), "left_out": study.left_out}
    result |= {"seen_in_training": study.seen, "includes_seen": study.includes_seen, "unchecked": study.unchecked}
    result["cases"] = len({slide.case for slide in slides})
    result["models"] = sorted({slide.row["model"] for slide in slides} - {""})
    ungraded = [slide for slide in study.listed if slide.reference and not slide.called]
    result["disagreements"] = disagreements([slide] for slide in (*slides, *ungraded))
    result["subgroups"] = {
        column: {name: _agreement(some) for name, some in groups.items()}
        for column, groups in subgroups(slides, by).items()
    }
    apart = [
        (slide.reference.group, slide.called.group, slide.case) for slide in slides if slide.reference and slide.called
    ]
    known = [
        (reference, called, case) for reference, called, case in apart if reference is not None and called is not None
    ]
    if any(reference >= 4 for reference, _, _ in known):
        unknown = [slide.name for slide, pair in zip(slides, apart, strict=True) if None in pair]
        result["gg4_gg5_apart"] = agreement(known, GROUPS) | {"left_out": unknown}
    else:
        missing["gg4_gg5_apart"] = "No slide has GG4 or GG5 as its reference, and a grade that tells the two apart."
    if all(probabilities := [slide.probabilities for slide in slides]):
        reference = np.array([slide.reference.grade for slide in slides if slide.reference])
        result["roc"] = roc_curves(reference, np.array(probabilities), np.array([slide.case for slide in slides]))
        if lacking := [name for name in CURVES if name not in result["roc"]]:
            missing["roc"] = f"The reference has slides on only one side, or neither, of: {'; '.join(lacking)}."
    else:
        missing["roc"] = "Not every slide has a probability for each grade."
    if any(len(slide.panel) > 1 for slide in slides):
        result["unanimous"] = _agreement([s for s in slides if len({read.grade for read in s.panel.values()}) == 1])
        result["panel"] = compare_readers(study, lambda slide: slide.panel)
    if any(slide.others for slide in slides):
        result["readers"] = compare_readers(study, lambda slide: slide.others)
    folder = local_path(slides[0].row.table).parent
    # scikit-learn and the training code load slowly, and plain tables do not need them.
    if not all(slide.row["heatmap"] and (folder / slide.row["heatmap"]).is_file() for slide in slides):
        missing["thresholds"] = "The grades are not in a results folder with its heatmaps."
    elif result["models"] != [model.label]:
        missing["thresholds"] = f"The grades are not all from {model.label}. Give their model with --model."
    else:
        from gleason_jax.evaluation.sensitivity import threshold_sensitivity

        result["thresholds"] = threshold_sensitivity(study, model)
    if development:
        from gleason_jax.evaluation.sensitivity import refit_without_each_reader

        result["refitted"] = refit_without_each_reader(study, development)
    return result | {"not_computed": missing}


def _agreement(slides: Sequence[StudySlide]) -> dict[str, Any]:
    return agreement([(s.reference.grade, s.called.grade, s.case) for s in slides if s.reference and s.called])


def subgroups(slides: Sequence[StudySlide], asked: Sequence[str]) -> dict[str, dict[str, list[StudySlide]]]:
    """The slides by each value of each column that was asked for, or else of a column of sites."""
    result = {}
    for column in map(column_name, asked or columns.SITE):
        groups: dict[str, list[StudySlide]] = defaultdict(list)
        for slide in slides:
            groups[name_key(slide.value(column) or "")].append(slide)
        if set(groups) == {""} or len(groups) > MAX_SUBGROUPS:
            if asked:
                raise UsageError(f"--by {column}: the column is missing or empty, or has over {MAX_SUBGROUPS} values.")
            continue
        result[column] = {some[0].value(column) or "(none)": some for _, some in sorted(groups.items())}
    return result
