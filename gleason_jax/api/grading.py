"""Grading from Python."""

import functools
import itertools
import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from gleason_jax.api.arguments import (
    AnyPath,
    AnyPaths,
    as_list,
    as_locations,
    as_name,
    as_names,
    check_choice,
    check_timeout,
)
from gleason_jax.common.errors import UsageError
from gleason_jax.common.remote.patience import giving_up_after
from gleason_jax.common.vocabulary import Context, Precision
from gleason_jax.grading.result import SlideResult
from gleason_jax.models.folder import STARTER, load_model
from gleason_jax.models.model import Model
from gleason_jax.pipeline.regrading import regrade_folder
from gleason_jax.results.dropping import drop_rows
from gleason_jax.results.plans import Shard
from gleason_jax.results.run import Run
from gleason_jax.results.store import ResultStore
from gleason_jax.slides.arrays import ArraySlide, is_image
from gleason_jax.slides.pixel_size import check_fallback
from gleason_jax.slides.readers import DEFAULT_TIMEOUT, start_reader
from gleason_jax.slides.requests import collect_requests
from gleason_jax.slides.synthetic import STANDARD_AREA_MM2, is_synthetic, write_synthetic_biopsy

if TYPE_CHECKING:
    from gleason_jax.inference.engine import Engine
    from gleason_jax.pipeline.job import OnProgress

Input = AnyPath | np.ndarray | Image.Image

_ARRAYS_FOLDER = "arrays"
_LARGEST_DRAWN_MM2 = 50


class Grader:
    """A loaded model. Keep it between calls, and the network is compiled only once."""

    def __init__(
        self, model: AnyPath | None = None, context: Context | None = None, precision: Precision | None = None
    ):
        check_choice("context", context, Context)
        check_choice("precision", precision, Precision)
        self.model = trained_model(model)
        self._folder, self._context, self._precision = model and as_name(model), context, precision

    @functools.cached_property
    def engine(self) -> "Engine":
        """Made on first use, so that a run on a cluster takes no device here."""
        start_reader()
        from gleason_jax.inference.engine import Engine

        return Engine(self.model, self._context, self._precision)

    def grade(
        self,
        inputs: Input | Iterable[Input],
        out: AnyPath | None = None,
        *,
        mpp: float | None = None,
        on_progress: "OnProgress | None" = None,
        resume: bool = True,
        shard: str | None = None,
        ray: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Run:
        """Grades slides, folders, manifests and images in memory. The options are those of the command.

        Without the folder `out`, the results are kept in memory alone. An image needs `mpp`, its µm per pixel.
        A bad slide is a failed result; a bad argument raises `UsageError` before any slide is read.
        """
        check_timeout(timeout)
        slides = _checked(inputs, mpp, is_remote=bool(ray) and out is None)
        options = mpp, on_progress, resume, shard, ray, timeout
        if out is not None:
            with giving_up_after(timeout):
                return self._grade(_kept_with_results(slides, Path(out)), Path(out), *options)
        # The same way as with a folder, so that the results are the same.
        with tempfile.TemporaryDirectory(prefix="gleason-jax-") as scratch, giving_up_after(timeout):
            files = [one if isinstance(one, str) else str(one.write(Path(scratch, one.name))) for one in slides]
            names = {file: one.name for file, one in zip(files, slides, strict=True) if isinstance(one, ArraySlide)}
            return _in_memory(self._grade(files, Path(scratch, "results"), *options), names)

    def _grade(
        self,
        inputs: list[str],
        out: Path,
        mpp: float | None,
        on_progress: "OnProgress | None",
        resume: bool,
        shard: str | None,
        ray: str | None,
        timeout: float,
    ) -> Run:
        paths = as_locations(inputs)
        part, requests = Shard.parse(shard) if shard is not None else Shard(), collect_requests(paths, mpp)
        arguments = {
            **{"inputs": list(map(str, paths)), "model": self._folder, "mpp": mpp, "context": self._context},
            **{"precision": self._precision, "resume": resume, "shard": shard, "ray": ray, "timeout": timeout},
        }
        engine = None if ray else self.engine
        from gleason_jax.pipeline.job import Job, run_job
        from gleason_jax.pipeline.worker import Worker

        job = Job(self.model, requests, out, part, resume, arguments)
        if engine:
            return run_job(job, Worker(engine, timeout), on_progress)
        from gleason_jax.pipeline import cluster

        with cluster.connect(str(ray)):
            return run_job(job, cluster.Cluster(self.model, self._context, self._precision, timeout), on_progress)


def grade(
    inputs: Input | Iterable[Input],
    out: AnyPath | None = None,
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
    return regrade_folder(Path(folder), trained_model(model), Path(out or folder))


def merge(folder: AnyPath) -> Run:
    """Writes the tables of `folder` anew from all its runs and shards, and gives their rows."""
    store = ResultStore(Path(folder))
    return store.as_run(store.write_tables())


def load_results(folder: AnyPath) -> Run:
    """The results in `folder`, from all its runs and shards. Nothing is written."""
    store = ResultStore(Path(folder))
    return store.as_run(store.rows())


def drop(folder: AnyPath, slides: AnyPaths) -> tuple[SlideResult, ...]:
    """Takes slides out of the tables of `folder`, and gives their rows.

    A slide is named by its path or its file name. A folder's path names all slides under it.
    """
    return drop_rows(Path(folder), as_names(slides))


def draw_biopsy(path: AnyPath, *, area_mm2: float = STANDARD_AREA_MM2, seed: int = 0) -> Path:
    """Writes a synthetic biopsy at 0.5 µm/px, to try the package without a slide. Its grade means nothing."""
    if not 0 < area_mm2 <= _LARGEST_DRAWN_MM2:
        raise UsageError(f"The area is {area_mm2:g} mm²; it must be above 0 and at most {_LARGEST_DRAWN_MM2}.")
    if os.path.exists(path) and not is_synthetic(Path(path)):
        raise UsageError(f"{path} exists and would be lost. Choose another name.")
    write_synthetic_biopsy(Path(path), area_mm2, seed)
    return Path(path)


def trained_model(folder: AnyPath | None) -> Model:
    """The Gleason model in a folder, or the starter. One with random weights is refused."""
    model = load_model(STARTER if folder is None else Path(folder))
    if not model.settings.trained:
        raise UsageError(f"The model in {folder} has random weights, so its grades would mean nothing.")
    return model


def _checked(inputs: Any, mpp: float | None, is_remote: bool) -> list[str | ArraySlide]:
    """Each input as a name or as an image. `is_remote` says that other machines would have to read scratch files."""
    given, numbers = [inputs] if is_image(inputs) else as_list(inputs), itertools.count(1)
    slides = [ArraySlide(one, f"array {next(numbers)}") if is_image(one) else as_name(one) for one in given]
    if any(isinstance(one, ArraySlide) for one in slides):
        if mpp is None:
            raise UsageError("An image in memory has no pixel size. Give its µm per pixel as mpp, such as mpp=0.5.")
        if is_remote:
            raise UsageError("A cluster cannot read an image in memory. Give `out`, a folder that all nodes share.")
        check_fallback(mpp)
    return slides


def _kept_with_results(slides: list[str | ArraySlide], out: Path) -> list[str]:
    """Images become files in the results folder, since its pages and reviews read the slides again."""
    files, taken = [], set[Path]()
    for one in slides:
        if isinstance(one, ArraySlide):
            if not taken:
                (ResultStore.create(out).folder / _ARRAYS_FOLDER).mkdir(exist_ok=True)
            taken.add(path := one.keep_in(out / _ARRAYS_FOLDER, taken))
        files.append(one if isinstance(one, str) else str(path))
    return files


def _in_memory(run: Run, names: Mapping[str, str]) -> Run:
    """The run without its folder. `names` replace the paths of slides that go with it."""
    folder = run.table.parent
    by_slide = {}
    for result in run.listed:
        files = {
            kind: (folder / path).read_bytes() for kind in ("heatmap", "overlay") if (path := getattr(result, kind))
        }
        renamed = replace(
            result, slide=names.get(result.slide, result.slide), heatmap="", overlay="", tissue_picture=""
        )
        by_slide[result.slide] = renamed.with_files(files)
    slides = tuple(by_slide[result.slide] for result in run.slides)
    return replace(run, slides=slides, folder=None, listed=tuple(by_slide.values()))
