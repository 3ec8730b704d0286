"""Cell features from Python."""

from pathlib import Path

from gleason_jax.api.arguments import AnyPath, AnyPaths, as_locations, as_name, check_choice, check_timeout
from gleason_jax.api.grading import trained_model
from gleason_jax.common.errors import UsageError
from gleason_jax.common.remote.patience import giving_up_after
from gleason_jax.common.vocabulary import Precision
from gleason_jax.inference.features import FeatureEngine
from gleason_jax.models.bare_encoder import bare_encoder
from gleason_jax.pipeline.embedding import Embedding, run_embedding
from gleason_jax.pipeline.job import Job, OnProgress
from gleason_jax.results.plans import Shard
from gleason_jax.slides.readers import DEFAULT_TIMEOUT, start_reader
from gleason_jax.slides.requests import collect_requests


class Embedder:
    """A loaded model, or an `encoder` by its hub name or folder. Keep it, and it is compiled only once."""

    def __init__(
        self,
        model: AnyPath | None = None,
        *,
        encoder: AnyPath | None = None,
        cell_px: int | None = None,
        precision: Precision | None = None,
    ) -> None:
        check_choice("precision", precision, Precision)
        if encoder is not None and model is not None:
            raise UsageError("Give a model or an encoder, not both.")
        if encoder is None and cell_px is not None:
            raise UsageError("--cell-px is for an encoder. A model has its own pixel size.")
        start_reader()
        self.model = trained_model(model) if encoder is None else bare_encoder(as_name(encoder), cell_px)
        self._engine = FeatureEngine(self.model, precision=precision)
        names = {"model": model and as_name(model), "encoder": encoder and as_name(encoder)}
        self._choices = {**names, "cell_px": cell_px, "precision": precision}

    def embed(
        self,
        inputs: AnyPaths,
        out: AnyPath,
        *,
        mpp: float | None = None,
        on_progress: OnProgress | None = None,
        resume: bool = True,
        shard: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Embedding:
        """Writes an HDF5 file into `out` for each slide. The inputs and options are those of the command.

        A bad slide is a failed result; a bad argument raises `UsageError` before any slide is read.
        """
        check_timeout(timeout)
        paths, part = as_locations(inputs), Shard() if shard is None else Shard.parse(shard)
        options = {"inputs": list(map(str, paths)), "mpp": mpp, "resume": resume, "shard": shard, "timeout": timeout}
        with giving_up_after(timeout):
            job = Job(self.model, collect_requests(paths, mpp), Path(out), part, resume, self._choices | options)
            return run_embedding(job, self._engine, timeout, on_progress)


def embed(
    inputs: AnyPaths,
    out: AnyPath,
    *,
    model: AnyPath | None = None,
    encoder: AnyPath | None = None,
    cell_px: int | None = None,
    mpp: float | None = None,
    precision: Precision | None = None,
    on_progress: OnProgress | None = None,
    resume: bool = True,
    shard: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Embedding:
    """The `gleason-jax embed` command as one call. See `Embedder.embed`."""
    embedder = Embedder(model, encoder=encoder, cell_px=cell_px, precision=precision)
    return embedder.embed(inputs, out, mpp=mpp, on_progress=on_progress, resume=resume, shard=shard, timeout=timeout)
