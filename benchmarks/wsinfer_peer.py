"""WSInfer's own inference loop on our weights. It is handed our cells' windows in place of its own patches."""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from wsinfer.modellib.models import LocalModelTorchScript
from wsinfer.modellib.run_inference import run_inference
from wsinfer.patchlib import save_hdf5
from wsinfer_zoo.client import ModelConfiguration, TransformConfigurationItem

from benchmarks.torch_network import TorchXception
from gleason_jax.common.threads import usable_cores
from gleason_jax.common.vocabulary import CELL_UM, CLASSES, WINDOW_CELLS
from gleason_jax.models.model import Model
from gleason_jax.networks.xception.architecture import STRIDE


def run_wsinfer(model: Model, slide: Path, slide_mpp: float, cells: np.ndarray) -> tuple[np.ndarray, float]:
    """The cells' probabilities, and its seconds a cell on the CPU without what a run on one cell takes."""
    os.environ["WSINFER_FORCE_CPU"] = "1"
    settings, window_um = model.settings, WINDOW_CELLS * CELL_UM
    window_px = WINDOW_CELLS * settings.cell_px
    center = slice(*((window_px + side * settings.cell_px) // 2 // STRIDE for side in (-1, 1)))
    network = TorchXception(settings.architecture, model.members[0], is_training=False)

    class Window(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return network(255 * x.contiguous(memory_format=torch.channels_last))[:, :, center, center].mean((2, 3))

    steps = [TransformConfigurationItem("Resize", {"size": window_px}), TransformConfigurationItem("ToTensor", None)]
    config = ModelConfiguration("xception", len(CLASSES), CLASSES, window_px, settings.mpp, steps)
    corners = np.round(((cells[:, ::-1] + 0.5) * CELL_UM - window_um / 2) / slide_mpp).astype(np.int32)
    seconds = []
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        torch.jit.trace(Window().eval(), torch.zeros(1, 3, window_px, window_px)).save(f"{scratch}/model.pt")
        (slides := Path(scratch, "slides")).mkdir()
        (slides / "s.tiff").symlink_to(slide.absolute())
        for number, some in enumerate((corners[:1], corners[:1], corners)):
            (results := Path(scratch, str(number), "patches")).mkdir(parents=True)
            save_hdf5(results / "s.h5", some, round(window_um / slide_mpp), settings.mpp)
            started = time.perf_counter()
            loaded = LocalModelTorchScript(config, f"{scratch}/model.pt")
            run_inference(slides, results.parent, loaded, batch_size=4, num_workers=usable_cores() // 4)
            seconds.append(time.perf_counter() - started)
        table = np.loadtxt(results.parent / "model-outputs-csv" / "s.csv", delimiter=",", skiprows=1)
    return table[:, -len(CLASSES) :], (seconds[2] - seconds[1]) / (len(cells) - 1)
