"""A run's encoder teachers as a model of their own, with a second stage."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gleason_jax.models.folder import SETTINGS_FILE, save_model
from gleason_jax.models.model import Model, ModelSettings
from gleason_jax.networks.vit.classifiers import EncoderClassifier
from gleason_jax.networks.weights import Weights
from gleason_jax.training import checks
from gleason_jax.training.bags.verdict import Verdict, findings_of, graded_sample
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.finishing import score_cells, with_second_stage, with_stain_range
from gleason_jax.training.held_out import HeldOut
from gleason_jax.training.recipe import Recipe, Teacher
from gleason_jax.training.teachers.encoders import architecture_of, pretrained_weights, public_name
from gleason_jax.training.teachers.from_model import classifier_of_model
from gleason_jax.training.teachers.frozen import TrainedHead
from gleason_jax.training.teachers.teaching import Teaching
from gleason_jax.training.workspace import Workspace


@dataclass
class FoldTeachers:
    """Keeps each fold's encoder teachers on the host, until all folds are trained."""

    workspace: Workspace
    recipe: Recipe
    _heads: list[TrainedHead] = field(default_factory=list)
    _fine_tuned: list[tuple[Weights, ...]] = field(default_factory=list)

    def add(self, teaching: Teaching) -> None:
        if isinstance(teaching.classify, TrainedHead):
            self._heads.append(teaching.classify)
        elif members := [one.member() for one in teaching.networks if isinstance(one, EncoderClassifier)]:
            self._fine_tuned.append(tuple(members))

    def save(self, students: ModelSettings, held: Sequence[Sequence[StoredImage]], gaps: set[str]) -> None:
        """Measures the teachers on the images that each fold `held` out, and saves them as one model.

        It has the data and the licence of the `students`. A weak one ends no run: its notice says what is wrong.
        """
        teacher, folder = self.recipe.teacher, self.workspace.teacher_folder
        if not isinstance(teacher, Teacher) or (folder / SETTINGS_FILE).exists():
            return
        model = self._model(teacher, students)
        held_out = self._held_out(model, held)
        model = with_second_stage(model, held_out, self.recipe.composites, self.recipe.seed)
        model = model.with_provenance({"held_out_cells": score_cells(held_out)})
        answers = {one.image: one.probabilities for one in held_out}
        graded = [image for images in held for image in graded_sample(images)]
        verdict = Verdict(findings_of(answers.__getitem__, graded, model), None)
        model = checks.with_gaps(with_stain_range(verdict.recorded(model), list(answers), None), gaps)
        problems = checks.model_problems(model, gaps) + verdict.problems(sorted(gaps))
        save_model(checks.with_problems(model, problems), folder)
        self.workspace.on_note(f"The teacher is saved as a model of its own in {folder}.")

    def _model(self, teacher: Teacher, students: ModelSettings) -> Model:
        architecture = architecture_of(teacher, is_frozen=bool(self._heads))
        members = tuple(member for members in self._fine_tuned for member in members)
        if self._heads:
            # An ensemble averages logits, so linear heads on one encoder are one head, and the encoder runs once.
            head = {name: np.mean([one.weights[name] for one in self._heads], 0) for name in self._heads[0].weights}
            members = ({f"encoder.{name}": a for name, a in pretrained_weights(teacher, architecture).items()} | head,)
        own = {
            "name": f"{students.name}-teacher",
            "network": "vit",
            "architecture": architecture,
            "mpp": architecture.mpp,
            "context": "window",
            "notice": f"It contains the encoder {public_name(teacher)}. {students.notice}".strip(),
        }
        return Model(ModelSettings.model_validate(dict(students) | own), members)

    def _held_out(self, model: Model, held: Sequence[Sequence[StoredImage]]) -> list[HeldOut]:
        held_out, with_tissue = [], [[image for image in images if any(image.label_counts)] for images in held]
        for fold, images in enumerate(with_tissue):
            classify = (
                self._heads[fold]
                if self._heads
                else classifier_of_model(Model(model.settings, self._fine_tuned[fold]), self.recipe.precision)
            )
            for image in images:
                held_out.append(HeldOut(image, fold, classify(image).astype(np.float32)))
                self.workspace.on_progress("The teacher's heatmaps", len(held_out), sum(map(len, with_tissue)))
        return held_out
