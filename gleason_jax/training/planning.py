"""Which recipe suits the device and the data, and how long a recipe will take."""

import math
import time
from collections.abc import Sequence

import jax
import numpy as np

from gleason_jax.inference.devices import enable_compilation_cache
from gleason_jax.models.model import ModelSettings
from gleason_jax.networks.xception.module import Xception
from gleason_jax.training.bags.kinds import has_bags
from gleason_jax.training.bags.rounds import label_bags
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.source import Source
from gleason_jax.training.loop import seconds_a_step
from gleason_jax.training.precision import compute_type
from gleason_jax.training.presets import FINE_TUNING, FOR_CPU, FOR_GPU
from gleason_jax.training.recipe import Recipe, Stage, Teacher
from gleason_jax.training.stages import stage_task
from gleason_jax.training.teachers import fine_tuned
from gleason_jax.training.teachers.encoders import public_name
from gleason_jax.training.teachers.features import FeatureCache
from gleason_jax.training.teachers.teaching import FINE_TUNING_ROUNDS
from gleason_jax.training.teachers.views import map_views, view_corners
from gleason_jax.training.workspace import Workspace

# The presets' lengths suit up to this many slides. With more, they grow as the root of the number, up to fourfold.
_PRESET_SLIDES, _MOST_GROWTH = 300, 4
_PATCHES_A_SLIDE = 100
_TIMED_IMAGES, _TIMED_CELLS = 50, 64


def choose_recipe(sources: Sequence[Source], start: ModelSettings | None, platform: str, devices: int) -> Recipe:
    """The recipe for these training images on so many devices of a JAX platform. `start` is a model to fine-tune."""
    if platform == "cpu":
        recipe = _fine_tuning_on_cpu(start) if start else FOR_CPU
    else:
        recipe = FINE_TUNING if start else FOR_GPU
    slides = sum(1 / _PATCHES_A_SLIDE if source.is_patch else 1 for source in sources)
    growth = float(np.clip(math.sqrt(slides / _PRESET_SLIDES), 1, _MOST_GROWTH))

    def fitted(stage: Stage) -> dict[str, int]:
        return {"steps": math.ceil(stage.steps * growth / 50) * 50, "batch": -(-stage.batch // devices) * devices}

    recipe = recipe.changed({"refinement": fitted(recipe.stage_of(0))})
    if isinstance(teacher := recipe.teacher, Teacher):
        recipe = recipe.changed({"teacher": {"stage": fitted(teacher.stage)}})
    return recipe


def _fine_tuning_on_cpu(start: ModelSettings) -> Recipe:
    """A step's memory grows with its pixels and the network's width. The starter's 8 small sheets fit a laptop."""
    batch = int(np.clip(start.mpp**2 / start.xception.width, 2, 8))
    return FINE_TUNING.with_stages(batch=batch, sampling={"sheet_cells": 4})


def describe_recipe(recipe: Recipe) -> str:
    """One sentence on what will be trained."""
    stage, teacher = recipe.stage_of(0), recipe.teacher
    text = f"Training {recipe.folds * recipe.members_per_fold} networks at {recipe.mpp:g} µm/px"
    text += f" on the {jax.default_backend().upper()}, for {stage.steps:,} steps each"
    if isinstance(teacher, Teacher):
        return f"{text}, taught by a {'frozen' if teacher.frozen else 'fine-tuned'} {public_name(teacher)}."
    return f"{text}."


def estimate_seconds(images: Sequence[StoredImage], workspace: Workspace, recipe: Recipe) -> float:
    """The time that the encoder and the stages need, from a few measured steps of each. Nothing is kept of them."""
    enable_compilation_cache()
    labelled = label_bags(images[:: len(images) // _TIMED_IMAGES + 1], workspace.taught_folder)
    if not any(sum(image.label_counts[:-1]) for image in labelled):
        labelled = label_bags(images, workspace.taught_folder)
    seconds, teachers, workers = 0.0, [], workspace.worker_count
    if isinstance(teacher := recipe.teacher, Teacher):
        rounds = FINE_TUNING_ROUNDS if has_bags(images) else 1
        if teacher.frozen or rounds > 1:
            features = FeatureCache(workspace.cells_folder, teacher, recipe)
            # A fine-tuned teacher labels the bags of each fold that it is trained in, before a round and at the end.
            passes = 0 if teacher.frozen else (recipe.folds - 1) * (teacher.count * (rounds - 1) + 1)
            views = sum(map(features.views_to_encode, features.missing(images))) + passes * _views(images, teacher)
            seconds += views and views * _seconds_a_view(features, images, teacher) / jax.process_count()
        if not teacher.frozen:
            teachers = [fine_tuned.new_network(teacher, recipe.precision, 0)] * teacher.count
            task = fine_tuned.fine_tuning_task(teacher, labelled, 0, 0)
            seconds += (
                seconds_a_step(teachers[0], task, workers) * task.feed.steps * recipe.folds * teacher.count * rounds
            )
    student = Xception(recipe.architecture, dtype=compute_type(recipe.precision))
    steps = sum(recipe.stage_of(fold).steps for fold in range(recipe.folds)) * recipe.members_per_fold
    return seconds + steps * seconds_a_step(student, stage_task(recipe.stage_of(0), labelled, 0, 0, teachers), workers)


def describe_duration(seconds: float) -> str:
    """Such as "about 25 minutes"."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"about {float(f'{seconds / length:.2g}'):g} {unit}"
    return "under two minutes"


def _views(images: Sequence[StoredImage], teacher: Teacher) -> int:
    return sum(len(view_corners(image, teacher.view_px)[0]) for image in images)


def _seconds_a_view(features: FeatureCache, images: Sequence[StoredImage], teacher: Teacher) -> float:
    with_tissue = [image for image in images if sum(image.label_counts)]
    image = min(with_tissue, key=lambda image: (image.source.is_patch, abs(sum(image.label_counts) - _TIMED_CELLS)))
    out = np.empty((sum(image.label_counts), features.width), np.float16)
    # The first time compiles.
    for _ in range(2):
        began = time.perf_counter()
        map_views(features.encode, image, teacher.view_px, out)
    return (time.perf_counter() - began) / _views([image], teacher)
