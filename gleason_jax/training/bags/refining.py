"""A network's training stage, cut into rounds where the data has bags."""

import math
import shutil
from collections.abc import Sequence

import jax
import numpy as np

from gleason_jax.models.model import Model, ModelSettings
from gleason_jax.networks.network import Network
from gleason_jax.slides.labels import Label
from gleason_jax.training.bags.kinds import bag_of
from gleason_jax.training.bags.rounds import ROUNDS_FROM_NOTHING, Classifier, label_bags, sample_by_grade
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.held_out import classify, scoring_engine
from gleason_jax.training.recipe import Recipe, Stage
from gleason_jax.training.workspace import Workspace

# What one round labels at most, and the fewest that it labels however short it is.
MOST_BAGS_A_ROUND, _FEWEST_BAGS_A_ROUND = 1000, 100
# A trained network changes too little in fewer steps to be asked again.
_LEAST_STEPS_A_ROUND = 50


def train_in_rounds(
    workspace: Workspace,
    name: str,
    network: Network,
    stage: Stage,
    images: Sequence[StoredImage],
    seed: int,
    recipe: Recipe,
    is_trained: bool = False,
) -> None:
    """As `Workspace.run_stage`, with the bags labelled anew before each round. The rounds share the stage's steps.

    A network that `is_trained` labels the bags from the first round on.
    """
    bags = [image for image in images if bag_of(image)]
    # A stage that has begun as one piece ends so.
    if not bags or workspace.weights_file(name).parent.exists():
        workspace.run_stage(name, network, stage, images, seed)
        return
    settings = ModelSettings(name=name, architecture=recipe.architecture, mpp=recipe.mpp, trained=True)
    others = [image for image in images if not bag_of(image)]
    # Each process has its own, since another may still be reading when this one is done.
    folder = workspace.folder / f"labels-{jax.process_index()}"
    steps = _steps_of_rounds(stage.steps, len(bags), is_trained)
    for number, own_steps in enumerate(steps):
        round_name, labelled = f"{name}-round{number + 1}", list(images)
        if not workspace.weights_file(round_name).exists():
            count = int(np.clip(own_steps * stage.batch, _FEWEST_BAGS_A_ROUND, MOST_BAGS_A_ROUND))
            chosen = sample_by_grade(bags, count, seed + number)
            classifier = classifier_of(Model(settings, (network.weights(),))) if number or is_trained else None
            workspace.on_progress(f"{round_name} labels", 0, 1)
            labelled = label_bags([*others, *chosen], folder, classifier, seed + number)
            workspace.on_progress(f"{round_name} labels", 1, 1)
        workspace.run_stage(round_name, network, _balanced(stage, labelled, own_steps), labelled, seed + number)
        shutil.rmtree(folder, ignore_errors=True)


def classifier_of(model: Model) -> Classifier:
    """The model's networks as `label_bags` takes them."""
    engine = scoring_engine(model, "tissue")
    return lambda image: classify(engine, image.cells, image.pixels, image.is_tissue)


def _balanced(stage: Stage, images: Sequence[StoredImage], steps: int) -> Stage:
    """A round's stage, which draws non-tumor at least as often as all tumor together.

    A network that leans toward tumor would otherwise label more of it in each round.
    """
    non_tumor, *tumor = stage.sampling.class_weights
    is_present = np.any([image.label_counts[Label.GP3 : Label.UNLABELLED] for image in images], axis=0)
    weights = max(non_tumor, float(is_present @ tumor)), *tumor
    return stage.changed({"steps": steps, "sampling": {"class_weights": weights}})


def _steps_of_rounds(steps: int, bags: int, is_trained: bool) -> list[int]:
    wanted = max(ROUNDS_FROM_NOTHING, math.ceil(bags / MOST_BAGS_A_ROUND))
    affordable = max(steps // _LEAST_STEPS_A_ROUND, 1 if is_trained else min(steps, ROUNDS_FROM_NOTHING))
    rounds = min(wanted, affordable)
    return [steps // rounds + (number < steps % rounds) for number in range(rounds)]
