"""Grading from Python."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from gleason_jax.api.arguments import AnyPath, AnyPaths, as_locations, as_names
from gleason_jax.common.errors import UsageError
from gleason_jax.common.vocabulary import Context, Precision
from gleason_jax.grading.result import SlideResult
from gleason_jax.models.folder import STARTER, load_model
from gleason_jax.models.model import Model
from gleason_jax.pipeline.regrading import regrade_folder
from gleason_jax.results.dropping import drop_rows
from gleason_jax.results.plans import Shard
from gleason_jax.results.run import Run
from gleason_jax.results.store import ResultStore
from gleason_jax.slides.readers import DEFAULT_TIMEOUT, start_reader
from gleason_jax.slides.requests import collect_requests

if TYPE_CHECKING:
    from gleason_jax.inference.engine import Engine
    from gleason_jax.pipeline.job import OnProgress


class Grader:
    """A loaded model. Keep it between calls, and the network is compiled only once."""

    def __init__(
        self, model: AnyPath | None = None, context: Context | None = None, precision: Precision | None = None
    ):
        for name, value, choices in (("context", context, Context), ("precision", precision, Precision)):
            if value is not None and value not in get_args(choices):
                raise UsageError(f"The {name} is '{value}'; it must be {' or '.join(get_args(choices))}.")
        self.model = _trained_model(model)
        self._folder, self._context, self._precision = model and str(model), context, precision

    @functools.cached_property
    def engine(self) -> "Engine":
        """Made on first use, so that a run on a cluster takes no device here."""
        start_reader()
        from gleason_jax.inference.engine import Engine

        return Engine(self.model, self._context, self._precision)

    def grade(
        self,
        inputs: AnyPaths,
        out: AnyPath,
        *,
        mpp: float | None = None,
        on_progress: "OnProgress | None" = None,
        resume: bool = True,
        shard: str | None = None,
        ray: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Run:
        """Grades slides, folders and manifests into the folder `out`. The options are those of the command.

        A bad slide is a failed result; a bad argument raises `UsageError` before any slide is read.
        """
        if not 0 < timeout <= 86_400:
            raise UsageError(f"The timeout is {timeout:g}; it must be above 0 and at most 86,400 seconds.")
        paths = as_locations(inputs)
        part, requests = Shard.parse(shard) if shard is not None else Shard(), collect_requests(paths, mpp)
        arguments = {
            **{"inputs": list(map(str, paths)), "model": self._folder, "mpp": mpp, "context": self._context},
            **{"precision": self._precision, "resume": resume, "shard": shard, "ray": ray, "timeout": timeout},
        }
        engine = None if ray else self.engine
        from gleason_jax.pipeline.job import Job, run_job
        from gleason_jax.pipeline.worker import Worker

        job = Job(self.model, requests, Path(out), part, resume, arguments)
        if engine:
            return run_job(job, Worker(engine, timeout), on_progress)
        from gleason_jax.pipeline import cluster

        with cluster.connect(str(ray)):
            return run_job(job, cluster.Cluster(self.model, self._context, self._precision, timeout), on_progress)


def grade(
    inputs: AnyPaths,
    out: AnyPath,
    *,
    model: AnyPath | None = None,
    mpp: float | None = None,
    context: Context | None = None,
    precision: Precision | None = None,
    on_progress: "OnProgress | None" = None,
    resume: bool = True,
    shard: str | None = None,
    ray: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Run:
    """The `gleason-jax grade` command as one call. See `Grader.grade`."""
    grader = Grader(model, context, precision)
    return grader.grade(
        inputs, out, mpp=mpp, on_progress=on_progress, resume=resume, shard=shard, ray=ray, timeout=timeout
    )


def regrade(folder: AnyPath, model: AnyPath | None = None, out: AnyPath | None = None) -> Run:
    """Applies `model`'s thresholds and SVM to the heatmaps in `folder`, in place or into `out`."""
    return regrade_folder(Path(folder), _trained_model(model), Path(out or folder))


def merge(folder: AnyPath) -> Run:
    """Writes the tables of `folder` anew from all its runs and shards, and gives their rows."""
    store = ResultStore(Path(folder))
    rows = store.write_tables()
    return Run(
        tuple(row.result for row in rows), store.table, missing_shards=tuple(map(str, store.missing_shards(rows)))
    )


def drop(folder: AnyPath, slides: AnyPaths) -> tuple[SlideResult, ...]:
    """Takes slides out of the tables of `folder`, and gives their rows.

    A slide is named by its path or its file name. A folder's path names all slides under it.
    """
    return drop_rows(Path(folder), as_names(slides))


def _trained_model(folder: AnyPath | None) -> Model:
    model = load_model(STARTER if folder is None else Path(folder))
    if not model.settings.trained:
        raise UsageError(f"The model in {folder} has random weights, so its grades would mean nothing.")
    return model
