"""Continues the starter's network toward high grades and toward tumor beside glass.

    python -m experiments.starter_high_grade DATA --out runs/high-grade

Give the result to `experiments.starter` as `--networks`. docs/starter-model.md says why it is not the starter.
The early layers and all batch norm statistics stay as they are, so their outputs are computed once.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import typer
from flax import nnx
from rich.progress import track

from experiments.starter_sheets import SOURCES, Draft, Drafter, read_labelled_squares
from gleason_jax.cli import console
from gleason_jax.common.errors import UsageError
from gleason_jax.common.memory import keep_freed_memory
from gleason_jax.common.vocabulary import CLASSES, GP3, GP4, NON_TUMOR
from gleason_jax.grading.thresholds import Thresholds, cell_classes
from gleason_jax.models.folder import STARTER, load_model, save_model
from gleason_jax.models.model import Model
from gleason_jax.networks.weights import Weights
from gleason_jax.networks.xception.architecture import STRIDE
from gleason_jax.networks.xception.forward import WHITE, forward
from gleason_jax.networks.xception.module import WholeImageOperations, Xception
from gleason_jax.slides.labels import Label
from gleason_jax.training.augmentation import augment
from gleason_jax.training.data.sheets import Sheet
from gleason_jax.training.recipe import Augmentation

# The stem and the three entry modules.
FROZEN_MODULES = 4
_SHEETS_A_STEP, _TEST_SHEETS = 2, 100
# A cell with less tissue is not graded.
_LEAST_TISSUE = 0.2
_STAINED_BELOW = 225
_NO_PATTERN_WEIGHT = 0.3

# NumPy's while it is stored, and JAX's in a compiled step.
Array = Any


@dataclass(frozen=True)
class Tuning:
    sheets: int = 1000
    steps: int = 500
    rate: float = 3e-4
    # A target is the parent's answer, moved toward the label until it is this sure. Labels alone made the network
    # surer of what it already knew, and worse on new slides. For tumor or not, by `Label`; then for GP3, GP4 and GP5.
    tumor_floors: tuple[float, ...] = (0.9, 0, 0.8, 0.8, 0)
    pattern_floors: tuple[float, float, float] = (0.75, 0.95, 0.97)
    tumor_weight: float = 2
    # How much a cell of GP3, GP4 and GP5 counts in the loss on patterns.
    pattern_weights: tuple[float, float, float] = (1, 3, 3)
    # The result lies this far from the parent's weights toward the tuned ones, which alone call GP4 less on new slides.
    blend: float = 0.5
    # Added to the logits of GP4 and GP5. It offsets the lead over GP3 that the paper's threshold asks of GP4.
    high_grade_shift: float = 0.6


class Examples(NamedTuple):
    """Sheets after the frozen layers. From `parent` on, there is a value for each square of a cell's size."""

    activations: Array
    visible: Array
    # The parent's probabilities on the sheet without glass or changes of color.
    parent: Array
    labels: Array
    sources: Array
    # False if it spans two views or would not be graded.
    counts: Array

    def take(self, numbers: np.ndarray) -> "Examples":
        """Those sheets alone."""
        return Examples(*(array[numbers] for array in self))


def network_of(model: Model) -> Xception:
    """With fixed batch norm statistics."""
    network = Xception(model.settings.xception)
    network.load_weights(model.members[0])
    network.eval()
    return network


def _blocks(points: jax.Array) -> jax.Array:
    """`[4, n, rows - 1, columns - 1, ...]`: the four points of the map in each square of a cell's size."""
    return jnp.stack([points[:, :-1, :-1], points[:, 1:, :-1], points[:, :-1, 1:], points[:, 1:, 1:]])


def _coarse(values: jax.Array, factor: int) -> jax.Array:
    count, rows, columns = values.shape
    return values.reshape(count, rows // factor, factor, columns // factor, factor).mean((2, 4))


@nnx.jit
def _examples(parent: Xception, key: jax.Array, drafts: Any, compressed: Array) -> Examples:
    # `augment` turns the sheets too, so the stacked `Draft`s go through it in the place of the labels.
    sheets = augment(key, Sheet(compressed, drafts, drafts.views, drafts.views, drafts.views), Augmentation())
    drafts = sheets.labels
    is_stained = drafts.pixels.min(-1) < _STAINED_BELOW
    tissue = _coarse(is_stained & ~drafts.bare, STRIDE)
    visible = _coarse(tissue, 2) >= _LEAST_TISSUE
    operations = WholeImageOperations(parent.layers, visible)
    pixels = operations.input(jnp.where(drafts.bare[..., None], WHITE, sheets.pixels), jnp.float32)
    views = _blocks(drafts.views)
    counts = (views == views[0]).all(0) & _blocks(visible.repeat(2, 1).repeat(2, 2)).all(0)
    return Examples(
        forward(operations, parent.architecture.modules[:FROZEN_MODULES], pixels).astype(jnp.float16),
        visible,
        jax.nn.softmax(_blocks(parent(drafts.pixels)).mean(0)),
        drafts.labels[:, 1:, 1:],
        drafts.sources[:, 1:, 1:],
        counts & (_blocks(tissue).mean(0) >= _LEAST_TISSUE),
    )


def make_examples(parent: Xception, drafter: Drafter, sheets: int) -> Examples:
    """Draws sheets, changes their colors, puts in their glass and sends them through the frozen layers."""
    parts = []
    for _ in track(range(sheets // _SHEETS_A_STEP), "Sheets"):
        drafts = Draft(*map(np.stack, zip(*(drafter.draft() for _ in range(_SHEETS_A_STEP)), strict=True)))
        compressed = np.stack([drafter.as_jpeg(pixels) for pixels in drafts.pixels])
        key = jax.random.key(drafter.random.integers(2**31))
        parts.append(jax.device_get(_examples(parent, key, drafts, compressed)))
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def cell_logits(network: Xception, examples: Examples) -> jax.Array:
    """For each square of a cell's size."""
    operations = WholeImageOperations(network.layers, examples.visible)
    later = network.architecture.modules[FROZEN_MODULES:]
    return _blocks(forward(operations, later, examples.activations.astype(jnp.float32))).mean(0)


def raised(parent: jax.Array, stated: jax.Array, floor: jax.Array) -> jax.Array:
    """The parent's probabilities, moved toward the one-hot `stated` until that class has at least `floor`."""
    known = (parent * stated).sum(-1)
    return parent + (jnp.maximum(floor - known, 0) / jnp.maximum(1 - known, 1e-6))[..., None] * (stated - parent)


def _loss(logits: jax.Array, examples: Examples, tuning: Tuning) -> jax.Array:
    """The cross-entropies of tumor or not, and of the pattern."""
    is_tumor, parent_tumor = examples.labels != Label.NON_TUMOR, examples.parent[..., GP3:].sum(-1)
    # Karolinska's outlines take in much benign tissue, so there the parent's doubt counts.
    is_coarse = is_tumor & (examples.sources == SOURCES.index("karolinska"))
    floor = jnp.array(tuning.tumor_floors)[examples.labels] * jnp.where(is_coarse, jnp.minimum(2 * parent_tumor, 1), 1)
    tumor = raised(jnp.stack([1 - parent_tumor, parent_tumor], -1), jax.nn.one_hot(is_tumor.astype(int), 2), floor)
    tumor_logits = jnp.stack([logits[..., NON_TUMOR], jax.nn.logsumexp(logits[..., GP3:], -1)], -1)

    # All zero where no pattern is stated.
    stated = jax.nn.one_hot(examples.labels - Label.GP3, 3)
    floor = stated @ jnp.array(tuning.pattern_floors)
    patterns = raised(examples.parent[..., GP3:] / parent_tumor[..., None], stated, floor)
    weights = jnp.where(stated.any(-1), stated @ jnp.array(tuning.pattern_weights, float), _NO_PATTERN_WEIGHT)
    losses = tuning.tumor_weight * optax.softmax_cross_entropy(tumor_logits, tumor)
    losses += tumor[..., 1] * weights * optax.softmax_cross_entropy(logits[..., GP3:], patterns)
    return (losses * examples.counts).mean()


def tuned(parent: Xception, examples: Examples, tuning: Tuning) -> Xception:
    """A copy of the parent, with its later layers trained on the examples."""
    modules = parent.architecture.modules[FROZEN_MODULES:]
    names = {layer.name for module in modules for layer in module.all_layers}
    graph, trained, *fixed = nnx.split(parent, nnx.All(nnx.Param, lambda path, _: path[1] in names), ...)
    optimizer = optax.adam(optax.warmup_cosine_decay_schedule(0, tuning.rate, tuning.steps // 20, tuning.steps))

    @jax.jit
    def step(trained: nnx.State, moments: optax.OptState, batch: Examples) -> tuple[nnx.State, optax.OptState]:
        slopes = jax.grad(lambda own: _loss(cell_logits(nnx.merge(graph, own, *fixed), batch), batch, tuning))(trained)
        changes, moments = optimizer.update(slopes, moments)
        return optax.apply_updates(trained, changes), moments

    order = np.resize(np.arange(len(examples.visible)), (tuning.steps, _SHEETS_A_STEP))
    moments = optimizer.init(trained)
    for numbers in track(order, "Steps"):
        trained, moments = step(trained, moments, examples.take(numbers))
    return nnx.merge(graph, trained, *fixed)


def blended(model: Model, weights: Weights, tuning: Tuning) -> Model:
    """Between the model's network and the tuned `weights`, without a second stage, which would no longer fit."""
    (parent,) = model.members
    mixed = {name: own + tuning.blend * (weights[name].astype(np.float32) - own) for name, own in parent.items()}
    mixed["head.bias"][GP4:] += tuning.high_grade_shift
    return Model(model.settings, ({name: mixed[name].astype(own.dtype) for name, own in parent.items()},))


def calls(model: Model, examples: Examples, thresholds: Thresholds) -> dict[str, dict[str, int]]:
    """For each source and label, the percentage of cells that is given each class."""
    network, logits = network_of(model), nnx.jit(cell_logits)
    batches = np.arange(len(examples.visible)).reshape(-1, _SHEETS_A_STEP)
    found = np.concatenate([jax.nn.softmax(logits(network, examples.take(numbers))) for numbers in batches])
    called = cell_classes(found[examples.counts], thresholds)
    kinds = np.stack([examples.sources[examples.counts], examples.labels[examples.counts]], 1)
    return {
        f"{SOURCES[source]} {Label(label).name}": {
            name: round(100 * np.mean(called[(kinds == (source, label)).all(1)] == number))
            for number, name in enumerate(CLASSES)
        }
        for source, label in np.unique(kinds, axis=0)
    }


def main(
    data: Annotated[Path, typer.Argument(help="The folder of the data sets.")],
    out: Annotated[Path, typer.Option()],
    networks: Annotated[Path, typer.Option(help="The model folder to continue from.")] = STARTER,
    hold_out: Annotated[
        list[str] | None, typer.Option(help=f"Leave it out, and print the calls on it. One of {', '.join(SOURCES)}.")
    ] = None,
) -> None:
    """Fine-tune a network's later layers."""
    with console.reporting_errors():
        if unknown := set(hold_out or ()) - set(SOURCES):
            raise UsageError(f"There is no source named {', '.join(sorted(unknown))}.")
        model, tuning, squares = load_model(networks), Tuning(), read_labelled_squares(data)
        parent, held = network_of(model), [one for one in squares if one.source in (hold_out or ())]
        kept = [one for one in squares if one.source not in (hold_out or ())]
        examples = make_examples(parent, Drafter(kept, seed=0), tuning.sheets)
        save_model(result := blended(model, tuned(parent, examples, tuning).weights(), tuning), out)
    if held:
        examples, thresholds = make_examples(parent, Drafter(held, seed=1), _TEST_SHEETS), model.settings.thresholds
        print(json.dumps({"before": calls(model, examples, thresholds), "after": calls(result, examples, thresholds)}))


if __name__ == "__main__":
    keep_freed_memory()
    typer.run(main)
