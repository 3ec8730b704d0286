"""The engine beside peers that do the same arithmetic, on full-width Xception.

    python -m benchmarks.like_for_like

Needs the `benchmarks` extra; WSInfer is measured if it is installed. It takes about four minutes on two cores.
"""

import functools
import importlib.util
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from scipy import ndimage
from scipy.special import softmax

from benchmarks import comparison, peers
from benchmarks.machine import show
from benchmarks.random_model import save_random_model
from benchmarks.timing import alone, medians_in_turns
from gleason_jax.common.threads import usable_cores
from gleason_jax.exports.cells import dense_logits
from gleason_jax.exports.graph import Tensor
from gleason_jax.inference.engine import Engine
from gleason_jax.models.folder import load_model
from gleason_jax.models.model import Model
from gleason_jax.networks.xception.architecture import STRIDE, Architecture
from gleason_jax.slides.cells import read_cells
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.synthetic import STANDARD_AREA_MM2, write_synthetic_biopsy
from gleason_jax.slides.tissue import find_tissue

_TILE_CELLS, _TILES, _SOLID_CELLS, _WSINFER_CELLS = 8, 3, 14, 33


def main(
    width: Annotated[float, typer.Option(min=0.01, max=4)] = 1.0,
    area_mm2: float = STANDARD_AREA_MM2,
    repeats: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_synthetic_biopsy(slide := Path(scratch, "standard.tiff"), area_mm2)
        alone(save_random_model, Path(scratch, "model"), Architecture(width=width), 1, SlideRequest(slide))
        model = load_model(Path(scratch, "model"))
        reference = comparison.window_reference(model, SlideRequest(slide))
        show({"dense": _dense(model, slide, repeats), "window_ms_per_cell": _window(model, reference, repeats)})
        if importlib.util.find_spec("wsinfer"):
            show({"wsinfer_ms_per_cell_from_file": _wsinfer(model, reference)})


def _engines(model: Model, context: str) -> dict[str, Engine]:
    engines = Engine(model, context, "float32"), Engine(model, context)  # type: ignore[arg-type]
    return {f"gleason-jax {engine.precision}": engine for engine in engines}


def _dense_graph(model: Model) -> bytes:
    """From one tile to logits `[1, classes, rows, columns]`."""
    side_px = _TILE_CELLS * model.settings.cell_px

    def logits(pixels: Tensor) -> Tensor:
        found = dense_logits(model, pixels, pixels.graph.tensor([side_px] * 2))
        return found.block_mean(model.settings.cell_px // STRIDE)

    return peers.fixed_graph(logits, 1, side_px, (len(model.settings.classes), _TILE_CELLS, _TILE_CELLS))


def _dense(model: Model, path: Path, repeats: int) -> dict[str, object]:
    """The network alone. A whole bounding rectangle would not fit in memory, so the peer is timed on tiles.

    It is charged for the rectangles' area only, not for the overlap that tiles would need.
    """
    engines, cell_px = _engines(model, "tissue"), model.settings.cell_px
    with open_slide(path) as slide:
        mask = find_tissue(slide).mask
        (biopsy,) = next(iter(engines.values())).plan(mask)
        pixels = read_cells(slide, biopsy.cells, model.settings.mpp, None)
    boxes = ndimage.find_objects(ndimage.label(mask, np.ones((3, 3)))[0])
    tile_cells = np.resize(pixels, (_TILE_CELLS**2, *pixels.shape[1:]))
    tile = tile_cells.reshape(_TILE_CELLS, _TILE_CELLS, cell_px, cell_px, 3).swapaxes(1, 2)
    tile = tile.reshape(1, _TILE_CELLS * cell_px, -1, 3)
    peer = peers.openvino_peer(_dense_graph(model), 1, 1, in_float32=True)
    exact = engines["gleason-jax float32"]
    (expected,) = exact.probabilities(exact.plan(np.ones((_TILE_CELLS,) * 2, bool)), [tile_cells])
    if not np.abs(softmax(peer.network(tile)[0].reshape(4, -1).T, -1) - expected).max() < 1e-3:
        raise comparison.MismatchError("OpenVINO's dense function is not ours.")
    solid, solid_pixels = (
        exact.plan(np.ones((_SOLID_CELLS,) * 2, bool)),
        np.resize(pixels, (_SOLID_CELLS**2, *pixels.shape[1:])),
    )
    jobs: dict[str, Callable[[], object]] = {"peer": lambda: [peer.network(tile) for _ in range(_TILES)]}
    for name, engine in engines.items():
        jobs[f"{name}, biopsy"] = functools.partial(engine.probabilities, [biopsy], [pixels])
        jobs[f"{name}, solid"] = functools.partial(engine.probabilities, solid, [solid_pixels])
    seconds = medians_in_turns(jobs, repeats)
    peer_cell = seconds.pop("peer") / _TILES / _TILE_CELLS**2
    rectangles = {"biopsy": sum(mask[box].size for box in boxes), "solid": _SOLID_CELLS**2}
    return {
        "biopsy_cells": biopsy.graded,
        "rectangle_cells": rectangles,
        "openvino_float32_ms_per_rectangle_cell": 1000 * peer_cell,
        "seconds": seconds,
        "ratios": {name: peer_cell * rectangles[name.split()[-1]] / ours for name, ours in seconds.items()},
    }


def _window(model: Model, reference: comparison.Reference, repeats: int) -> dict[str, float]:
    """The network alone, with each peer at its best of one window a call on all cores and a call on each core."""
    graph, jobs = peers.window_graph(model, 1), dict[str, Callable[[], object]]()
    for runtime in (peers.onnx_runtime_peer, peers.openvino_peer):
        for streams in {1, usable_cores()}:
            comparison.check_peer(peer := runtime(graph, 1, streams), reference, model.settings.mpp)
            jobs[peer.name] = functools.partial(peer.probabilities, reference.windows)
    for name, engine in _engines(model, "window").items():
        (chunk,) = engine.plan(np.ones((1, len(reference.cells)), bool))
        pixels = np.resize(reference.windows, (len(chunk.cells), *[model.settings.cell_px] * 2, 3))
        jobs[name] = functools.partial(engine.probabilities, [chunk], [pixels])
    return {name: 1000 * seconds / len(reference.cells) for name, seconds in medians_in_turns(jobs, repeats).items()}


def _wsinfer(model: Model, reference: comparison.Reference) -> float:
    from benchmarks.wsinfer_peer import run_wsinfer

    cells = np.resize(reference.cells, (_WSINFER_CELLS, 2))
    probabilities, seconds = run_wsinfer(model, Path(str(reference.request.path)), reference.slide_mpp[0], cells)
    if not np.abs(probabilities[: len(reference.cells)] - reference.probabilities).max() < comparison.FROM_FILE:
        raise comparison.MismatchError("WSInfer does not match the window context.")
    return 1000 * seconds


if __name__ == "__main__":
    typer.run(main)
