"""`embed` beside `grade`, and `export` with its file in ONNX Runtime, each on a small and a large input.

    python -m benchmarks.exports embed    # one slide of 1 mm², and one of 100 mm²
    python -m benchmarks.exports export   # the starter, and three full-width networks

The slides are synthetic. Each takes about a minute on two cores. Needs the `benchmarks` extra.
"""

import functools
import importlib.util
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import typer

import gleason_jax
from benchmarks.machine import peak_memory_gb, show
from benchmarks.peers import onnx_runtime_peer
from benchmarks.timing import alone, medians_in_turns
from gleason_jax.models.folder import STARTER, load_model, save_model
from gleason_jax.models.model import Model, ModelSettings
from gleason_jax.networks.xception.architecture import Architecture
from gleason_jax.networks.xception.weights import weight_shapes
from gleason_jax.slides.synthetic import STANDARD_AREA_MM2, write_synthetic_biopsy

app = typer.Typer(add_completion=False, help=__doc__)


@app.command()
def embed(small_mm2: float = 1, large_mm2: float = 100, repeats: int = 3) -> None:
    """From file to written results with the starter, both warm. Peak memory is that of a process of its own."""
    with tempfile.TemporaryDirectory() as name:
        slides, peaks, result = {area: Path(name, f"{area}.tiff") for area in (small_mm2, large_mm2)}, {}, {}
        # First, because a new process starts with its parent's peak.
        for area_mm2, slide in slides.items():
            cores = math.ceil(area_mm2 / STANDARD_AREA_MM2)
            alone(write_synthetic_biopsy, slide, area_mm2 / cores, 0, 1, cores)
            peaks[area_mm2] = alone(_peak_of_embedding, slide, Path(name, "alone"))
        grader, embedder = gleason_jax.Grader(), gleason_jax.Embedder()
        for area_mm2, slide in slides.items():
            jobs: dict[str, Callable[[], object]] = {
                "grade": functools.partial(grader.grade, slide, Path(name, "results"), resume=False),
                "embed": functools.partial(embedder.embed, slide, Path(name, "features"), resume=False),
            }
            seconds = medians_in_turns(jobs, repeats)
            result[f"{area_mm2:g} mm2"] = {
                "seconds": seconds,
                "embed_vs_grade": seconds["embed"] / seconds["grade"],
                "file_mb": Path(name, "features", f"{area_mm2}.h5").stat().st_size / 1e6,
                "embed_peak_gb": peaks[area_mm2],
            }
    show(result)


def _peak_of_embedding(slide: Path, out: Path) -> float:
    gleason_jax.embed(slide, out)
    return peak_memory_gb()


@app.command()
def export(members: int = 3, large_cells: int = 32, repeats: int = 3) -> None:
    """Seconds to write each kind of export, and to run the starter's on squares of 5 and of `large_cells` cells."""
    result: dict[str, object] = {}
    kinds = ("onnx", "wsinfer") if importlib.util.find_spec("torch") else ("onnx",)
    with tempfile.TemporaryDirectory() as name:
        save_model(_constant_ensemble(members), ensemble := Path(name, "ensemble"))
        for model in (ensemble, STARTER):
            for kind in kinds:
                started, out = time.perf_counter(), Path(name, f"out.{kind}")
                gleason_jax.export(model, **{kind: out})  # type: ignore[arg-type]
                size = sum(path.stat().st_size for path in (out.iterdir() if out.is_dir() else [out]))
                result[f"{model.name}, {kind}"] = {"seconds": time.perf_counter() - started, "mb": size / 1e6}
        network = onnx_runtime_peer(Path(name, "out.onnx").read_bytes(), 1, 1).network
    # The graph does the same work whatever the pixels are.
    sides = {cells: cells * load_model().settings.cell_px for cells in (5, large_cells)}
    jobs = {str(n): functools.partial(network, np.full((1, px, px, 3), 200, np.uint8)) for n, px in sides.items()}
    seconds = medians_in_turns(jobs, repeats)
    show(result | {"onnx_runtime_ms_per_cell": {f"{n} x {n}": 1000 * seconds[str(n)] / n**2 for n in sides}})


def _constant_ensemble(members: int) -> Model:
    """It is only written, never run."""
    weights = {name: np.ones(shape, np.float32) for name, shape in weight_shapes(Architecture()).items()}
    return Model(ModelSettings(name="timed", architecture=Architecture(), mpp=1, trained=True), (weights,) * members)


if __name__ == "__main__":
    app()
