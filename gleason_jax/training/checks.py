"""Refusing data that cannot teach every class, and results that are no better than guessing."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from gleason_jax.common.errors import TrainingError, UsageError
from gleason_jax.common.vocabulary import CLASSES
from gleason_jax.models.model import Model
from gleason_jax.slides.labels import Label
from gleason_jax.training.bags.kinds import expected_label_counts
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.source import TRAIN, Source
from gleason_jax.training.workspace import Workspace

# Guessing gives 0.5, and on the few cases of a held-out fold often somewhat more.
MIN_AUC = 0.6
# A network that finds less of a class than this has not learned it.
MIN_RECALL = 0.05
PATTERNS = CLASSES[1:]

_SIGNIFICANCE = 0.05
_log = logging.getLogger(__name__)


def has_grades_alone(sources: Sequence[Source]) -> bool:
    """Whether the train split has graded tumor, and neither outlines nor patches."""
    training = [source for source in sources if source.split == TRAIN]
    is_graded = any(s.grade_group or (s.case_grade and s.case_grade.group) for s in training)
    return is_graded and not any(s.is_patch or s.has_outlines for s in training)


def check_tumor_is_outlined(sources: Sequence[Source]) -> None:
    """Refuses slide grades alone, before any slide is read, for commands that judge by labelled tumor cells."""
    if has_grades_alone(sources):
        raise UsageError(
            "The data has slide grades alone. This command compares networks by their calls on labelled cells, and "
            "grades do not say where the tumor is. Add an annotation or mask column, or learn from the grades "
            "with train."
        )


def label_counts(images: Sequence[StoredImage]) -> np.ndarray:
    """The number of tissue cells with each `Label`."""
    return sum((np.array(image.label_counts) for image in images), np.zeros(len(Label), int))


def learnable_counts(images: Sequence[StoredImage]) -> np.ndarray:
    """As `label_counts`, with the cells of bags counted as the patterns that their grades name."""
    return sum(map(expected_label_counts, images), np.zeros(len(Label), int))


def check_classes(counts: np.ndarray, excused: Collection[str], where: str = "The training data") -> list[str]:
    """Refuses `label_counts` without non-tumor, tumor, or a pattern that is not `excused`. Gives the absent ones."""
    found = ", ".join(
        f"{count:,} {name}"
        for name, count in zip((*CLASSES, "tumor of no pattern", "unlabelled"), counts.tolist(), strict=True)
        if count
    )
    for name, count in (("non-tumor", counts[Label.NON_TUMOR]), ("tumor", counts[Label.GP3 : Label.UNLABELLED].sum())):
        if not count:
            raise UsageError(f"{where} has no {name} cells, and both kinds are needed. Its cells: {found or 'none'}.")
    absent = [name for name, count in zip(PATTERNS, counts[Label.GP3 : Label.TUMOR], strict=True) if not count]
    if lacking := [name for name in absent if name not in excused]:
        options = " ".join(f"--without {name}" for name in lacking)
        raise UsageError(
            f"{where} has no {' or '.join(lacking)} cells, so the networks could never find any. Its cells: {found}. "
            f"Add such tissue from two cases or more, or accept the gap with {options}."
        )
    return absent


def excused_patterns(workspace: Workspace, run_name: str) -> set[str]:
    """The patterns that the data may lack. A run that has begun is not stopped for any, so that it always resumes."""
    return set(PATTERNS if workspace.has_begun(run_name) else workspace.without)


def warn_of(absent: Sequence[str]) -> None:
    if absent:
        _log.warning("The data has no %s cells, so this run learns nothing of them.", " or ".join(absent))


def patterns_of(model: Model | None) -> set[str]:
    """The patterns that a model has been taught."""
    if model is None:
        return set()
    missing: Any = model.settings.provenance.get("missing_classes", ())
    return set(PATTERNS) - set(missing)


def with_gaps(model: Model, gaps: Collection[str], taught_before: Collection[str] = ()) -> Model:
    """Records the patterns that the data lacked, in the notice that every run of the model shows."""
    if never := sorted(set(gaps) - set(taught_before)):
        model = with_notice(model, f"Trained with little or no {' or '.join(never)}, so it will miss such tumor.")
    unchecked = sorted(set(gaps) & set(taught_before))
    if unchecked and "kept_networks_of" not in model.settings.provenance:
        model = with_notice(model, f"Fine-tuned with little or no {' or '.join(unchecked)}, which it may now miss.")
    return model.with_provenance({"missing_classes": never})


def with_notice(model: Model, sentence: str) -> Model:
    if sentence in model.settings.notice:
        return model
    return model.with_settings(notice=f"{model.settings.notice} {sentence}".strip())


def auc_problems(auc: float | None, where: str) -> list[str]:
    """`where` completes "the AUC on ...", such as "held-out cells"."""
    return [f"the AUC on {where} is {auc:.2f}, where guessing gives 0.50"] if auc is not None and auc < MIN_AUC else []


def cell_problems(scores: Mapping[str, Any], where: str, excused: Collection[str] = ()) -> list[str]:
    """What in `cell_scores` shows a class that was not learned, or calls that are at chance level."""
    recalls = {name: scores.get(f"recall_{name}") for name in CLASSES if name not in excused}
    measured = {name: recall for name, recall in recalls.items() if recall is not None}
    problems = auc_problems(scores.get("tumor_auc"), where)
    missed = [
        f"it finds {recall:.0%} of the {name} in {where}" for name, recall in measured.items() if recall < MIN_RECALL
    ]
    # However guesses are shared among the patterns, the shares that they find add up to 1.
    found = [recall for name, recall in measured.items() if name in PATTERNS]
    if not missed and len(found) > 1 and sum(found) <= 1:
        missed = [f"it names the pattern of {np.mean(found):.0%} of the tumor in {where}, as guessing would"]
    return problems + missed


def second_stage_problems(report: Mapping[str, Any], called: Sequence[int] | None = None) -> list[str]:
    """Whether a second stage's cross-validated agreement is clearly above that of giving out its grades blindly.

    `called` counts how often it gives each grade. By default that is as often as the reference does.
    """
    if (agreement := report.get("cross_validated_agreement")) is None:
        return []
    reference = list(report["slides"].values())
    slides = sum(reference)
    blind = float(np.dot(reference, reference if called is None else called)) / slides**2
    if stats.binomtest(round(agreement * slides), slides, blind, "greater").pvalue < _SIGNIFICANCE:
        return []
    return [f"its grades agree on {agreement:.0%} of {slides:,} held-out slides, where guessing gives {blind:.0%}"]


def model_problems(model: Model, excused: Collection[str] = ()) -> list[str]:
    """The problems that the figures in a newly trained model's provenance show."""
    figures: Mapping[str, Any] = model.settings.provenance
    problems = cell_problems(figures.get("held_out_cells", {}), "held-out cells", excused)
    for split in ("tune", "test"):
        problems += auc_problems(figures.get(f"{split}_cells", {}).get("tumor_auc"), f"the {split} split")
    return problems + second_stage_problems(figures.get("second_stage", {}))


def accept(problems: Sequence[str], workspace: Workspace) -> str:
    """Ends a run that has problems, unless the user keeps weak results. Gives the sentence for the result's notice."""
    if not problems:
        return ""
    listed = "; ".join(problems)
    if not workspace.keep_weak:
        raise TrainingError(
            f"The run did not work: {listed}. Check the labels, or use more data or steps. No result was saved. "
            "To save it all the same, repeat the command with --keep-weak; finished networks are not trained again."
        )
    _log.warning("The run did not work, and is kept only because of --keep-weak: %s.", listed)
    return _unfit(problems)


def accepted(model: Model, problems: Sequence[str], workspace: Workspace) -> Model:
    """The model, if `accept` lets it pass, with any problems in its notice and provenance."""
    accept(problems, workspace)
    return with_problems(model, problems)


def with_problems(model: Model, problems: Sequence[str]) -> Model:
    """The model with any problems in its notice and provenance."""
    return with_notice(model, _unfit(problems)).with_provenance({"problems": list(problems)})


def _unfit(problems: Sequence[str]) -> str:
    return f"Not fit for use: {'; '.join(problems)}." if problems else ""
