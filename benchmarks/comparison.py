"""Checking the peers against the engine, choosing the fastest, and timing it from file to grade."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from benchmarks.peers import Peer, candidate_peers, read_windows
from gleason_jax.common.threads import usable_cores
from gleason_jax.common.vocabulary import WINDOW_CELLS
from gleason_jax.grading.grade import grade_cells
from gleason_jax.inference.engine import Engine
from gleason_jax.inference.plan import neighbor_table
from gleason_jax.models.model import Model
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.tissue import find_tissue
from gleason_kernels.reference import with_border

# On the same pixels only rounding differs.
_SAME_PIXELS = {"float32": 1e-3, "bfloat16": 0.03, "float16": 0.03}
# From the file, the peer also rounds each window's corner and resamples with another filter, and a
# random network is sensitive to sharpness. So its pixels are held to ours too, in levels of 255.
FROM_FILE = 0.15
_MEAN_PIXEL_ERROR = 6
_CHECKED_CELLS = 8


class MismatchError(Exception):
    """A peer does not compute what the engine does, so timing it would mean nothing."""


@dataclass(frozen=True)
class Reference:
    """The engine's float32 `window` output on a few cells spread over a slide."""

    request: SlideRequest
    slide_mpp: tuple[float, float]
    cells: np.ndarray
    windows: np.ndarray
    probabilities: np.ndarray


def window_reference(model: Model, request: SlideRequest) -> Reference:
    engine, cell_px, mpp = Engine(model, "window", "float32"), model.settings.cell_px, model.settings.mpp
    with open_slide(request.path, request.fallback_mpp, request.mpp) as slide:
        tissue = find_tissue(slide)
        mask = np.zeros_like(tissue.mask)
        mask[tuple(tissue.cells[np.linspace(0, tissue.mask.sum() - 1, _CHECKED_CELLS).astype(int)].T)] = True
        (chunk,) = engine.plan(mask)
        pixels = read_squares(slide, mpp, chunk.cells[:, ::-1] * cell_px, cell_px)
    (probabilities,) = engine.probabilities([chunk], [pixels])
    margin_px = (WINDOW_CELLS - 1) * cell_px // 2
    table = neighbor_table(chunk.cells, WINDOW_CELLS // 2)[: chunk.graded]
    windows = np.asarray(with_border(jnp.asarray(pixels), jnp.asarray(table), margin_px, margin_px))
    return Reference(request, slide.mpp, chunk.cells[: chunk.graded], windows, probabilities)


def check_peer(peer: Peer, reference: Reference, mpp: float) -> dict[str, float]:
    """The largest differences in probability, beside how much the cells differ from each other."""
    own_windows = np.stack(list(read_windows(reference.request.path, reference.slide_mpp, reference.cells, mpp)))
    found = {
        "same_pixels": float(np.abs(peer.probabilities(reference.windows) - reference.probabilities).max()),
        "from_file": float(np.abs(peer.probabilities(own_windows) - reference.probabilities).max()),
        "mean_pixel_error": float(np.abs(own_windows.astype(np.int16) - reference.windows).mean()),
        "between_cells": float(np.ptp(reference.probabilities, axis=0).max()),
    }
    limits = {
        "same_pixels": _SAME_PIXELS[peer.precision],
        "from_file": FROM_FILE,
        "mean_pixel_error": _MEAN_PIXEL_ERROR,
    }
    if not all(found[name] <= limit for name, limit in limits.items()):
        raise MismatchError(f"{peer.name} does not match the window context: {found}")
    return found


def fastest_peer(model: Model, reference: Reference, probe_cells: int) -> tuple[Peer, list[dict[str, object]]]:
    """Checks every candidate, which also warms it, and then times it on a sample of windows."""
    cells = np.resize(reference.cells, (max(probe_cells, 4 * usable_cores()), 2))
    best: tuple[float, Peer] | None = None
    tried: list[dict[str, object]] = []
    for peer in candidate_peers(model):
        differences = check_peer(peer, reference, model.settings.mpp)
        started = time.perf_counter()
        peer.probabilities(read_windows(reference.request.path, reference.slide_mpp, cells, model.settings.mpp))
        ms_per_cell = 1000 * (time.perf_counter() - started) / len(cells)
        tried.append({"peer": peer.name, "ms_per_cell": ms_per_cell, "differences": differences})
        if best is None or ms_per_cell < best[0]:
            best = ms_per_cell, peer
    assert best is not None
    return best[1], tried


def time_peer(peer: Peer, model: Model, requests: Sequence[SlideRequest]) -> float:
    """Seconds from file to grade. It borrows our tissue detection, to grade the same cells, and writes nothing."""
    started = time.perf_counter()
    for request in requests:
        with open_slide(request.path, request.fallback_mpp, request.mpp) as slide:
            windows = read_windows(request.path, slide.mpp, find_tissue(slide).cells, model.settings.mpp)
        grade_cells(peer.probabilities(windows), model.settings.thresholds, model.svm)
    return time.perf_counter() - started
