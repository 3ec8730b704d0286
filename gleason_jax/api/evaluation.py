"""Judging grades from Python."""

import tempfile
from collections.abc import Iterable
from itertools import chain, cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from gleason_jax.api.arguments import AnyPath, AnyPaths, as_name, as_names, as_paths, is_data_frame
from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import local_path, locate
from gleason_jax.evaluation import gleason
from gleason_jax.evaluation.notices import model_notices
from gleason_jax.evaluation.seen import SeenCheck
from gleason_jax.evaluation.study import grades_table, load_study
from gleason_jax.evaluation.two_runs import compare_runs
from gleason_jax.evaluation.writing import check_outputs, write_results
from gleason_jax.models.folder import STARTER, load_model
from gleason_jax.results.run import Run
from gleason_jax.results.tables import tabulate
from gleason_jax.tables import write_table

if TYPE_CHECKING:
    import pandas as pd

Table: TypeAlias = "AnyPath | Run | pd.DataFrame"


def evaluate(
    grades: Table,
    reference: Table,
    *,
    second: "Table | None" = None,
    json: AnyPath | None = None,
    report: AnyPath | None = None,
    by: str | Iterable[str] = (),
    readers: "Table | None" = None,
    grade_column: str | Iterable[str] = (),
    reference_column: str | None = None,
    model: AnyPaths = (),
    include_seen: bool = False,
    development: AnyPath | None = None,
    development_reference: AnyPath | None = None,
) -> dict[str, Any]:
    """The `gleason-jax evaluate` command as one call. It gives what `--json` writes, with NaN for null.

    Besides paths, it takes runs and data frames for the grades, the reference and the readers.
    """
    given = {"grades": grades} if second is None else {"grades": grades, "second": second}
    groups, columns, named_models = as_names(by), as_names(grade_column), as_paths(model)
    json_file, page = (Path(path) if path else None for path in (json, report))
    check_outputs(json_file, page)
    if bool(development) != bool(development_reference):
        raise UsageError("--development and --development-reference go together.")
    if second is not None and (readers is not None or development):
        raise UsageError("--readers and --development are for one run. Evaluate each run alone for those.")
    if named_models and len(named_models) != len(given):
        raise UsageError("Give --model once for each run, in their order. 'starter' names the starter.")
    if len(columns) > len(given):
        raise UsageError("Give --grade-column once, or once for each run.")
    models, studies = [load_model(name) for name in named_models or [STARTER]], []
    with tempfile.TemporaryDirectory(prefix="gleason-jax-") as scratch:
        runs = [_as_file(table, Path(scratch, f"{name}.csv")) for name, table in given.items()]
        truth = locate(reference) if isinstance(reference, str) else _as_file(reference, Path(scratch, "reference.csv"))
        reads = None if readers is None else _as_file(readers, Path(scratch, "readers.csv"))
        for run, judged, column in zip(runs, cycle(models), cycle(columns or [""]), strict=False):
            was_seen = SeenCheck(grades_table(run), judged, is_named=bool(named_models))
            # Of two runs, a case that either model has seen is left out once they are paired.
            keeps_seen = include_seen or second is not None
            studies.append(load_study(run, truth, reads, column, reference_column, was_seen, keeps_seen))
    if second is not None:
        names = [run.stem if run.is_relative_to(scratch) else str(run) for run in runs]
        result = compare_runs(studies, groups, include_seen) | {"runs": names}
    else:
        others = None
        if development and development_reference:
            others = load_study(Path(development), Path(development_reference))
        result = gleason.evaluate(studies[0], groups, models[0], others)
    at_hand = [result for table in given.values() if isinstance(table, Run) for result in table.listed]
    notices = (model_notices(*judged, bool(named_models), at_hand) for judged in zip(studies, cycle(models)))
    result["notices"] = list(dict.fromkeys(chain.from_iterable(notices)))
    write_results(result, "evaluation.html" if second is None else "two_runs.html", json_file, page)
    return result


def _as_file(table: Any, scratch: Path) -> Path:
    """A table in memory is written to `scratch`, so that it is read by the same rules as a user's file."""
    if isinstance(table, Run):
        if table.folder:
            return table.folder
        write_table(scratch, *tabulate("grades", table.listed))
    elif is_data_frame(table):
        # A column of whole numbers with gaps holds floats, and slide 7 must not become 7.0.
        table.convert_dtypes().to_csv(scratch, index=any(table.index.names), errors="backslashreplace")
    else:
        return local_path(as_name(table))
    return scratch
