"""An ensemble into one small network."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jax

from gleason_jax.models.folder import load_model, save_model
from gleason_jax.models.model import Model
from gleason_jax.networks.xception import Xception
from gleason_jax.training.data.cases import train_split
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import DataOptions
from gleason_jax.training.finishing import with_stain_range
from gleason_jax.training.recipe import Recipe
from gleason_jax.training.system import compute_type, inherit, new_settings, unseen_by, with_split_scores
from gleason_jax.training.workspace import Workspace, describe_images


def distill(
    teacher: Model, data: Sequence[Path], workspace: Workspace, recipe: Recipe, options: DataOptions = DataOptions()
) -> Model | None:
    """Trains the recipe's architecture to give the teacher's probabilities. The slides need no labels.

    The student takes over the teacher's pixel size, stain target, context, thresholds and SVM.
    """
    recipe = inherit(recipe, teacher).changed(
        {"architecture": recipe.architecture, "teacher": None, "pretraining": None}
    )
    images = workspace.load_images(find_sources(data, options), recipe, options)
    training = train_split(images)
    workspace.claim(
        "run", {"recipe": recipe.model_dump(mode="json"), "data": describe_images(images), "teacher": teacher.label}
    )
    if workspace.has_model:
        return load_model(workspace.out)
    members = [Xception(teacher.settings.architecture, dtype=compute_type(recipe.precision)) for _ in teacher.members]
    for member, weights in zip(members, teacher.members, strict=True):
        member.load_weights(weights)
    student = Xception(recipe.architecture, recipe.seed, compute_type(recipe.precision))
    workspace.run_stage("student", student, recipe.stage_of(0), training, recipe.seed, members)
    if jax.process_index():
        return None
    model = replace(teacher, settings=new_settings(workspace, recipe, training, teacher), members=(student.weights(),))
    model = model.with_settings(context=teacher.settings.context, thresholds=teacher.settings.thresholds)
    model = with_split_scores(model, unseen_by(teacher, images))
    model = with_stain_range(model, training, teacher)
    save_model(model, workspace.out)
    return model
