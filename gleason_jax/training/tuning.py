"""Hyperparameter tuning with Optuna. A trial trains one network and is scored on a held-out fold."""

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from gleason_jax.common.errors import TrainingError
from gleason_jax.common.extras import needing_extra
from gleason_jax.common.files import write_json
from gleason_jax.common.locations import Location
from gleason_jax.models.model import Model
from gleason_jax.slides.labels import Label
from gleason_jax.training import checks
from gleason_jax.training.bags.grade_loss import grade_loss
from gleason_jax.training.bags.kinds import expected_label_counts
from gleason_jax.training.bags.verdict import Verdict, findings_of, graded_sample
from gleason_jax.training.data.cases import assign_folds, train_split
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import DataOptions
from gleason_jax.training.finishing import score_cells
from gleason_jax.training.held_out import HeldOut, hold_out
from gleason_jax.training.losses import cross_entropy
from gleason_jax.training.recipe import AdamW, Recipe, RmsProp, Stage
from gleason_jax.training.system import check_folds, inherit, new_settings, train_fold, unseen_by
from gleason_jax.training.teachers.choice import encoder_digest, with_teacher_settled
from gleason_jax.training.workspace import Workspace, describe_images

if TYPE_CHECKING:
    from optuna.trial import BaseTrial


def tune(
    data: Sequence[Location],
    workspace: Workspace,
    recipe: Recipe,
    trials: int,
    options: DataOptions = DataOptions(),
    start: Model | None = None,
) -> tuple[Recipe, float]:
    """Tunes the refinement stage until `trials` are done, and writes the best recipe to `recipe.json`.

    Returns it with its held-out loss: that of the labelled cells or, with slide grades alone, that of the grades.
    Pre-training and the teacher are trained once, for all trials.
    """
    with needing_extra("tune", "Tuning"):
        import optuna
        from optuna.storages.journal import JournalFileBackend
    recipe = inherit(recipe, start).changed({"pretraining": None}) if start else recipe
    recipe = with_teacher_settled(recipe, workspace.begun_recipe("tuning"))
    images = workspace.load_images(sources := find_sources(data, options), recipe, options)
    training, by_grades = train_split(images), checks.has_grades_alone(sources)
    fold_of = assign_folds(training, recipe.folds, recipe.seed, expected_label_counts if by_grades else None)
    check_folds(training, fold_of, [0], checks.excused_patterns(workspace, "tuning"), start)
    is_held = fold_of == 0
    fitted, held = list(compress(training, ~is_held)), unseen_by(start, list(compress(training, is_held)))
    held = graded_sample(held) if by_grades else held
    counts = checks.learnable_counts(held) if by_grades else checks.label_counts(held)
    checks.check_classes(counts, checks.PATTERNS, "The held-out fold, less the cases seen before,")
    workspace.claim(
        "tuning",
        {
            "recipe": recipe,
            "data": describe_images(images),
            "start": start and start.label,
            "teacher": encoder_digest(recipe),
        },
    )
    settings = new_settings(workspace, recipe, fitted, start)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    journal = JournalFileBackend(str(workspace.folder / "study.log"))
    study = optuna.create_study(
        storage=optuna.storages.JournalStorage(journal), study_name="tuning", load_if_exists=True
    )
    states = optuna.trial.TrialState
    while (done := len(study.get_trials(states=(states.COMPLETE, states.PRUNED)))) < trials:
        if interrupted := study.get_trials(states=(states.RUNNING,)):
            # Asked for again with the same values, it goes on from its checkpoint.
            study.enqueue_trial(interrupted[0].params)
            study.tell(interrupted[0].number, state=states.FAIL)
        study.sampler = optuna.samplers.TPESampler(seed=recipe.seed + done)
        trial = study.ask()
        tried = recipe.changed(
            {"refinement": [_suggest(trial, recipe.stage_of(0)).model_dump()], "members_per_fold": 1}
        )
        try:
            members = train_fold(0, fitted, (), workspace, tried, start, member_name=f"trial{done + 1}-member")
        except TrainingError:
            study.tell(trial, state=states.PRUNED)
        else:
            model = Model(settings, members)
            held_out = list(hold_out(model, "tissue", held))
            if by_grades:
                classify = {one.image: one.probabilities for one in held_out}.__getitem__
                verdict = Verdict(findings_of(classify, held, start or model), start)
                trial.set_user_attr("findings", verdict.problems_by_pattern())
                study.tell(trial, grade_loss(classify, held))
            else:
                trial.set_user_attr("scores", score_cells(held_out))
                study.tell(trial, balanced_loss(held_out))
        workspace.on_progress("Trials", done + 1, trials)
    if not study.get_trials(states=(states.COMPLETE,)):
        raise TrainingError("Every trial's loss stopped being finite. Start from a lower learning rate.")
    found = study.best_trial.user_attrs
    problems = checks.cell_problems(found.get("scores", {}), "the best trial's held-out cells", workspace.without)
    problems += [problem for pattern, problem in found.get("findings", ()) if pattern not in workspace.without]
    checks.accept(problems, workspace)
    stage = _suggest(optuna.trial.FixedTrial(study.best_params), recipe.stage_of(0))
    best = recipe.changed({"refinement": [stage.model_dump()]})
    write_json(workspace.out / "recipe.json", best.model_dump(mode="json"))
    return best, study.best_value


def balanced_loss(held_out: Sequence[HeldOut]) -> float:
    """Cross-entropy with each label counting alike."""
    labels = np.concatenate([one.labels for one in held_out])
    losses = np.asarray(cross_entropy(np.log(np.concatenate([one.probabilities for one in held_out]) + 1e-9)))
    return float(
        np.mean([losses[labels == label, label].mean() for label in set(labels.tolist()) - {Label.UNLABELLED}])
    )


def _suggest(trial: "BaseTrial", stage: Stage) -> Stage:
    """The settings that eTable 8 shows were tuned, or AdamW's counterparts."""
    rate = stage.optimizer.rate
    optimizer: dict[str, float] = {"rate": trial.suggest_float("rate", rate / 10, rate * 10, log=True)}
    if isinstance(stage.optimizer, AdamW):
        optimizer["weight_decay"] = trial.suggest_float("weight_decay", 1e-3, 0.3, log=True)
    else:
        if isinstance(stage.optimizer, RmsProp):
            optimizer["rate_decay"] = trial.suggest_float("rate_decay", 0.5, 0.95)
            optimizer["rate_decay_steps"] = trial.suggest_int("rate_decay_steps", max(1, stage.steps // 5), stage.steps)
        optimizer |= {
            "decay": trial.suggest_categorical("decay", [0.9, 0.95]),
            "momentum": trial.suggest_categorical("momentum", [0.7, 0.9]),
            "epsilon": trial.suggest_float("epsilon", 1e-3, 1.0, log=True),
        }
    highest = {"saturation": 0.8, "brightness": 0.4, "contrast": 0.7, "hue": 0.08, "stain": 0.8}
    augmentation = {name: trial.suggest_float(name, 0, high) for name, high in highest.items()}
    return stage.changed({"optimizer": optimizer, "augmentation": augmentation})
