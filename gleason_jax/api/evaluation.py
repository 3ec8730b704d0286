"""Judging grades from Python."""

from collections.abc import Iterable
from itertools import cycle
from pathlib import Path
from typing import Any

from gleason_jax.api.arguments import AnyPath, AnyPaths, as_names, as_paths
from gleason_jax.common.errors import UsageError
from gleason_jax.evaluation import gleason
from gleason_jax.evaluation.seen import SeenCheck
from gleason_jax.evaluation.study import grades_table, load_study
from gleason_jax.evaluation.two_runs import compare_runs
from gleason_jax.evaluation.writing import check_outputs, write_results
from gleason_jax.models.folder import STARTER, load_model


def evaluate(
    grades: AnyPath,
    reference: AnyPath,
    *,
    second: AnyPath | None = None,
    json: AnyPath | None = None,
    report: AnyPath | None = None,
    by: str | Iterable[str] = (),
    readers: AnyPath | None = None,
    grade_column: str | Iterable[str] = (),
    reference_column: str | None = None,
    model: AnyPaths = (),
    include_seen: bool = False,
    development: AnyPath | None = None,
    development_reference: AnyPath | None = None,
) -> dict[str, Any]:
    """The `gleason-jax evaluate` command as one call. It gives what `--json` writes, with NaN for null."""
    runs, groups, columns = as_paths([grades, second] if second else grades), as_names(by), as_names(grade_column)
    named_models = as_paths(model)
    json_file, page, reads = (Path(path) if path else None for path in (json, report, readers))
    check_outputs(json_file, page)
    if bool(development) != bool(development_reference):
        raise UsageError("--development and --development-reference go together.")
    if second and (readers or development):
        raise UsageError("--readers and --development are for one run. Evaluate each run alone for those.")
    if named_models and len(named_models) != len(runs):
        raise UsageError("Give --model once for each run, in their order. 'starter' names the starter.")
    if len(columns) > len(runs):
        raise UsageError("Give --grade-column once, or once for each run.")
    models, studies = [load_model(name) for name in named_models or [STARTER]], []
    for run, judged, column in zip(runs, cycle(models), cycle(columns or [""]), strict=False):
        was_seen = SeenCheck(grades_table(run), judged, is_named=bool(named_models))
        # Of two runs, a case that either model has seen is left out once they are paired.
        keeps_seen = include_seen or bool(second)
        studies.append(load_study(run, Path(reference), reads, column, reference_column, was_seen, keeps_seen))
    if second:
        result = compare_runs(studies, groups, include_seen) | {"runs": list(map(str, runs))}
    else:
        others = None
        if development and development_reference:
            others = load_study(Path(development), Path(development_reference))
        result = gleason.evaluate(studies[0], groups, models[0], others)
    write_results(result, "two_runs.html" if second else "evaluation.html", json_file, page)
    return result
