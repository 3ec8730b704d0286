"""Running WSInfer itself: its command on an exported folder, and its inference loop as a peer."""

import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from wsinfer.patchlib import save_hdf5
from wsinfer_zoo import client

from gleason_jax.common.threads import usable_cores
from gleason_jax.common.vocabulary import CELL_UM, CLASSES
from gleason_jax.exports.cells import window_logits, window_px
from gleason_jax.exports.graph import Graph
from gleason_jax.exports.torchscript import write_torchscript
from gleason_jax.exports.wsinfer import CONFIG_FILE, NETWORK_FILE, config
from gleason_jax.models.model import Model


def wsinfer_run(
    folder: Path, slide: Path, *options: str, patches: tuple[np.ndarray, int] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`wsinfer run` on the CPU: each patch's x, y, width and height at level 0, and its probabilities.

    Given `patches`, as corners and a side at level 0, it takes those in place of its own.
    """
    os.environ["WSINFER_FORCE_CPU"] = "1"
    # Its command would download the list of published models as it is imported.
    with mock.patch.object(client, "load_registry", lambda: client.ModelRegistry({})):
        from wsinfer.cli.infer import run

    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        slides, results = Path(scratch, "slides"), Path(scratch, "results")
        for made in (slides, results / "patches", results / "masks"):
            made.mkdir(parents=True)
        (slides / f"s{slide.suffix}").symlink_to(slide.absolute())
        if patches:
            # With both files in place it cuts no patches of its own.
            save_hdf5(results / "patches" / "s.h5", *patches, 0)
            (results / "masks" / "s.jpg").touch()
        workers = max(1, usable_cores() // 4)
        words = "-i", slides, "-o", results, "-c", folder / CONFIG_FILE, "-p", folder / NETWORK_FILE
        run.main([*map(str, words), "-b", "4", "-n", str(workers), *options], standalone_mode=False)
        table = np.loadtxt(results / "model-outputs-csv" / "s.csv", delimiter=",", skiprows=1, ndmin=2)
    return table[:, :4], table[:, 4:]


def about_cells(cells: np.ndarray, side_um: float, slide_mpp: float) -> tuple[np.ndarray, int]:
    """Patches for `wsinfer_run`, each with one of the cells in its middle."""
    corners = np.round(((cells[:, ::-1] + 0.5) * CELL_UM - side_um / 2) / slide_mpp)
    return corners.astype(np.int32), round(side_um / slide_mpp)


def run_wsinfer(model: Model, slide: Path, slide_mpp: float, cells: np.ndarray) -> tuple[np.ndarray, float]:
    """The cells' probabilities from their windows, and its seconds a cell without what a run on one cell takes."""
    side, seconds = window_px(model.settings), []
    graph = Graph(("n", 3, side, side), np.float32)
    logits = window_logits(model, 255 * graph.pixels).reshape(0, -1)
    steps = [{"name": "Resize", "arguments": {"size": side}}, {"name": "ToTensor"}]
    with tempfile.TemporaryDirectory() as scratch:
        write_torchscript(graph.model(logits, "logits", ("n", len(CLASSES))), Path(scratch, NETWORK_FILE), {})
        settings = config(model, "cells") | {"patch_size_pixels": side, "transform": steps}
        Path(scratch, CONFIG_FILE).write_text(json.dumps(settings))
        for some in (cells[:1], cells[:1], cells):
            started, patches = time.perf_counter(), about_cells(some, side * model.settings.mpp, slide_mpp)
            _, probabilities = wsinfer_run(Path(scratch), slide, patches=patches)
            seconds.append(time.perf_counter() - started)
    return probabilities, (seconds[2] - seconds[1]) / (len(cells) - 1)
