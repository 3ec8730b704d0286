"""An ensemble into one small network."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from gleason_jax.common.vocabulary import CLASSES
from gleason_jax.models.folder import load_model, save_model
from gleason_jax.models.model import Model
from gleason_jax.networks.xception.module import Xception
from gleason_jax.slides.labels import Label
from gleason_jax.training import checks
from gleason_jax.training.data.cases import train_split
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import DataOptions
from gleason_jax.training.familiar_tissue import with_familiarity
from gleason_jax.training.finishing import with_stain_range
from gleason_jax.training.held_out import HeldOut, cell_scores, hold_out
from gleason_jax.training.precision import compute_type
from gleason_jax.training.recipe import Recipe
from gleason_jax.training.system import inherit, new_settings, unseen_by, with_split_scores
from gleason_jax.training.workspace import Workspace, describe_images

# The teacher is asked until it has called this many cells of each class, or has seen every image.
_SAMPLE_CELLS_A_CLASS = 200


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
    untaught = set(checks.PATTERNS) - checks.patterns_of(teacher)
    sample = _teachers_calls(teacher, training)
    called = np.concatenate([np.empty(0, int), *(one.probabilities.argmax(1) for one in sample)])
    counts, excused = np.bincount(called, minlength=len(Label)), untaught | checks.excused_patterns(workspace, "run")
    checks.warn_of(absent := checks.check_classes(counts, excused, "By the teacher's calls, the data"))
    gaps = {*absent, *untaught, *workspace.without}
    workspace.claim("run", {"recipe": recipe, "data": describe_images(images), "teacher": teacher.label})
    if workspace.has_model:
        return load_model(workspace.out)
    members = [Xception(teacher.settings.architecture, dtype=compute_type(recipe.precision)) for _ in teacher.members]
    for member, weights in zip(members, teacher.members, strict=True):
        member.load_weights(weights)
    student = Xception(recipe.architecture, recipe.seed, compute_type(recipe.precision))
    workspace.run_stage("student", student, recipe.stage_of(0), training, recipe.seed, members)
    if jax.process_index():
        return None
    model = Model(new_settings(workspace, recipe, training, teacher, "Distilled"), (student.weights(),), teacher.svm)
    model = model.with_settings(context=teacher.settings.context, thresholds=teacher.settings.thresholds)
    model = with_split_scores(model, unseen_by(teacher, images))
    model = with_stain_range(model, training, teacher)
    answers = [one.probabilities for one in hold_out(model, "tissue", [one.image for one in sample])]
    problems = checks.cell_problems(cell_scores(called, np.concatenate(answers)), "the teacher's calls", gaps)
    if teacher.settings.provenance.get("problems"):
        problems.append("its teacher is not fit for use")
    model = checks.accepted(checks.with_gaps(model, gaps), problems + checks.model_problems(model), workspace)
    save_model(model := with_familiarity(model, training), workspace.out)
    return model


def _teachers_calls(teacher: Model, images: Sequence[StoredImage]) -> list[HeldOut]:
    """The teacher's output on as many of the images as it takes to see every class."""
    shuffled = [images[number] for number in np.random.default_rng(0).permutation(len(images))]
    sample, counts = [], np.zeros(len(CLASSES), int)
    for one in hold_out(teacher, "tissue", shuffled):
        sample.append(one)
        counts += np.bincount(one.probabilities.argmax(1), minlength=len(CLASSES))
        if (counts >= _SAMPLE_CELLS_A_CLASS).all():
            break
    return sample
