"""Training pixels per second, beside the same network on stock `nnx.Conv` and on PyTorch.

    python -m benchmarks.training --json training.json

PyTorch is measured if it is installed. On two cores this takes about two minutes.
"""

import importlib.util
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import typer
from flax import nnx

from benchmarks.machine import describe_machine
from benchmarks.stock_networks import StockXception
from benchmarks.timing import medians_in_turns
from gleason_jax.common.memory import keep_freed_memory
from gleason_jax.common.vocabulary import CELL_UM
from gleason_jax.networks.network import Network
from gleason_jax.networks.xception.architecture import STRIDE
from gleason_jax.networks.xception.module import Xception
from gleason_jax.slides.synthetic import write_synthetic_biopsy
from gleason_jax.training.data.cell_store import CellStore
from gleason_jax.training.data.source import DataOptions, Source
from gleason_jax.training.loop import start_training, train_step
from gleason_jax.training.metrics_log import read_metrics
from gleason_jax.training.precision import compute_type
from gleason_jax.training.presets import load_recipe
from gleason_jax.training.recipe import Recipe
from gleason_jax.training.workspace import Workspace

_OURS, _STOCK, _TORCH = "gleason-jax", "stock nnx.Conv", "PyTorch on CPU"


def main(
    json_file: Annotated[Path | None, typer.Option("--json", help="Write every figure here.")] = None,
    recipe: Annotated[str, typer.Option(help="Whose network and sheets to time.")] = "small",
    batch: Annotated[int, typer.Option(min=1, help="Sheets a step.")] = 4,
    repeats: Annotated[int, typer.Option(min=1, help="Timed steps of each; the median counts.")] = 5,
    loop_steps: Annotated[int, typer.Option(min=20, help="Steps of the real loop, for the wait for input.")] = 40,
) -> None:
    """Measure training speed."""
    keep_freed_memory()
    chosen = load_recipe(recipe).changed({"teacher": None}).with_stages(batch=batch, steps=loop_steps)
    side_px = round(chosen.stage_of(0).sampling.sheet_cells * CELL_UM / chosen.mpp)
    rates = {
        name: batch * side_px**2 / seconds for name, seconds in _step_seconds(chosen, batch, side_px, repeats).items()
    }
    loop_seconds, waited = _loop_seconds(chosen)
    result = {
        "machine": describe_machine(),
        "recipe": recipe,
        "batch": [batch, side_px, side_px],
        "precision": str(compute_type(chosen.precision)),
        "pixels_per_second": rates,
        "ratio_vs_stock": rates[_OURS] / rates[_STOCK],
        "whole_loop_pixels_per_second": batch * side_px**2 / loop_seconds,
        "input_wait_share": waited / loop_seconds,
    }
    print(json.dumps(result, indent=2))
    if json_file:
        json_file.write_text(json.dumps(result, indent=2) + "\n")


def _step_seconds(recipe: Recipe, batch: int, side_px: int, repeats: int) -> dict[str, float]:
    """Forward, backward and AdamW from the same weights on the same batch, in turns."""
    generator, dtype = np.random.default_rng(0), compute_type(recipe.precision)
    pixels = generator.integers(0, 256, (batch, side_px, side_px, 3), dtype=np.uint8)
    labels = generator.integers(0, 4, (batch, side_px // STRIDE, side_px // STRIDE), dtype=np.int32)
    network = Xception(recipe.architecture, dtype=dtype)
    weights = {name: array.copy() for name, array in network.weights().items()}
    steps = {
        _OURS: _jax_step(network, pixels, labels),
        _STOCK: _jax_step(StockXception(recipe.architecture, weights, dtype), pixels, labels),
    }
    if importlib.util.find_spec("torch") and jax.default_backend() == "cpu":
        from benchmarks.torch_network import torch_step

        steps[_TORCH] = torch_step(recipe.architecture, weights, pixels, labels)
    losses = {name: step() for name, step in steps.items()}
    if not np.ptp(list(losses.values())) < (1e-3 if dtype == jnp.float32 else 2e-2):
        raise RuntimeError(f"The networks are not the same; their first losses are {losses}.")
    return medians_in_turns(steps, repeats)


def _map_loss(network: Network, _teachers: Sequence[Network], batch: Any, _key: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(network(batch[0]).astype(jnp.float32), batch[1]).mean()


def _jax_step(network: Network, pixels: np.ndarray, labels: np.ndarray) -> Callable[[], float]:
    optimizer, batch = optax.adamw(1e-3), jax.device_put((pixels, labels))
    graph, state = start_training(network, optimizer)
    no_teachers, no_state = nnx.split(list[Network]())

    def step() -> float:
        nonlocal state
        state, loss = train_step(
            state,
            no_state,
            batch,
            np.zeros(2, np.uint32),
            graphs=(graph, no_teachers),
            objective=_map_loss,
            optimizer=optimizer,
        )
        return float(loss)

    return step


def _loop_seconds(recipe: Recipe) -> tuple[float, float]:
    """A step of the real loop with its sampling and augmentation, and the part of it spent waiting for input."""
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(Path(scratch), checkpoint_every=10**9)
        write_synthetic_biopsy(slide := Path(scratch, "synthetic.tiff"))
        image = CellStore(workspace.cells_folder, recipe.mpp, recipe.stain_target, DataOptions()).load(
            Source(slide, grade_group=0)
        )
        workspace.run_stage(
            "timed", Xception(recipe.architecture, dtype=compute_type(recipe.precision)), recipe.stage_of(0), [image], 0
        )
        # Compiling, and the input drawn ahead meanwhile, fall in the first half.
        entries = read_metrics(workspace.folder / "timed" / "metrics.jsonl")
        before, *timed = entries[len(entries) // 2 - 1 :]
    steps = timed[-1]["step"] - before["step"]
    return sum(e["seconds"] for e in timed) / steps, sum(e["input_wait_seconds"] for e in timed) / steps


if __name__ == "__main__":
    typer.run(main)
