"""Judging networks by the grades of held-out slides, where no labelled cells can tell whether a run worked."""

import logging
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from gleason_jax.common.vocabulary import CLASSES, GP3
from gleason_jax.grading.grade import grade_cells
from gleason_jax.grading.metrics import auc, share
from gleason_jax.models.model import Model
from gleason_jax.tables import StatedGrade
from gleason_jax.training import checks
from gleason_jax.training.bags.kinds import graded_together
from gleason_jax.training.bags.labelling import FOCUS_CELLS, classes_of, possible_scores, tumor_odds
from gleason_jax.training.bags.refining import classifier_of
from gleason_jax.training.bags.rounds import Classifier, sample_by_grade
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.finishing import Fold

_SLIDES_A_FOLD = 300
# In Grade Groups, on top of the distance to the reference.
_COST_OF_A_MISS = 3
# Below this, an AUC must also be more than luck would give on so few slides.
_PLAIN_AUC = 0.8
_SIGNIFICANCE = 0.05
# With fewer slides on either side, nothing can be said of whether a pattern is found in the right ones.
_LEAST_SLIDES = 5
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finding:
    """What networks find in a graded slide, or in all the slides of a graded case."""

    stated: StatedGrade
    # Whether the model that the run started from was trained on it.
    is_seen: bool
    group: int
    # Of the most tumor-like focus.
    tumor_odds: float
    # By each cell's likeliest class.
    class_counts: np.ndarray

    @property
    def cost(self) -> int:
        group = min(self.group, 4) if self.stated.is_4_or_5 else self.group
        return abs(group - self.stated.group) + _COST_OF_A_MISS * (group == 0 < self.stated.group)

    def may_have(self, pattern: int) -> list[bool]:
        """For each score that the stated grade allows, whether it names this class."""
        return [pattern in classes_of(score) for score in possible_scores(self.stated)]


@dataclass(frozen=True)
class Verdict:
    """Whether a run keeps its new networks or those of its start, and what the kept ones find."""

    findings: Sequence[Finding]
    start: Model | None
    keeps_start: bool = False

    def kept(self, model: Model, folds: list[Fold]) -> tuple[Model, list[Fold]]:
        """The new model and its folds with the networks to keep, and with the start's second stage until it has one."""
        if not (start := self.start):
            return model, folds
        inherited = {"second_stage": {"inherited_from": start.label}}
        model = replace(model.with_settings(thresholds=start.settings.thresholds), svm=start.svm)
        if self.keeps_start:
            model = replace(model, members=start.members)
            folds = [(model, images) for _, images in folds]
        return model.with_provenance(inherited), folds

    def recorded(self, model: Model) -> Model:
        """The model with these figures in its provenance, and what its users must know in its notice."""
        if self.start and self.keeps_start:
            model = model.with_provenance({"kept_networks_of": self.start.label})
            model = checks.with_notice(
                model, f"Training made its grades worse, so it keeps the networks of {self.start.settings.name}."
            )
        if unseen := [finding for finding in self.findings if not finding.is_seen]:
            model = model.with_provenance({"held_out_slides": slide_scores(unseen)})
        for pattern in sorted(self._unlearned().keys() & checks.patterns_of(self.start)):
            model = checks.with_notice(model, f"It did not tell which of the graded slides have {pattern}.")
        return model

    def problems(self, excused: Sequence[str]) -> list[str]:
        """What shows calls at chance level, or a class that was not learned. The start's known patterns are spared."""
        return [problem for pattern, problem in self.problems_by_pattern() if pattern not in excused]

    def problems_by_pattern(self) -> list[tuple[str | None, str]]:
        """All `problems`, each after the pattern that it is about, if any."""
        is_tumor = np.array([bool(finding.stated.group) for finding in self.findings], bool)
        odds = np.array([finding.tumor_odds for finding in self.findings])
        problems = []
        if is_tumor.any() and not is_tumor.all() and _is_chance(is_tumor, odds):
            problems.append(
                f"the AUC on {len(odds):,} held-out grades is {auc(is_tumor, odds):.2f}, which guessing could give"
            )
        scores = slide_scores(self.findings)
        for name in ("non-tumor", "tumor"):
            if (recall := scores[f"recall_{name}"]) is not None and recall < checks.MIN_RECALL:
                problems.append(f"it finds {recall:.0%} of the held-out {name} slides")
        unlearned = [one for one in self._unlearned().items() if one[0] not in checks.patterns_of(self.start)]
        return [*((None, problem) for problem in problems), *unlearned]

    def _unlearned(self) -> dict[str, str]:
        tumors, scores, problems = [f for f in self.findings if f.stated.group], slide_scores(self.findings), {}
        for pattern, name in enumerate(checks.PATTERNS, GP3):
            clear = [f for f in tumors if len(set(f.may_have(pattern))) == 1]
            has = np.array([all(f.may_have(pattern)) for f in clear], bool)
            shares = np.array([f.class_counts[pattern] / max(f.class_counts[GP3:].sum(), 1) for f in clear])
            if (recall := scores[f"recall_{name}"]) is not None and recall < checks.MIN_RECALL:
                problems[name] = f"it finds {name} in {recall:.0%} of the held-out slides that have it"
            elif min(has.sum(), (~has).sum()) >= _LEAST_SLIDES and _is_chance(has, shares):
                problems[name] = f"it tells which held-out slides have {name} no better than guessing could"
        return problems


def judge(folds: Sequence[Fold], start: Model | None, unseen: Sequence[StoredImage]) -> Verdict:
    """Grades each fold's held-out slides. If `start` grades them better, its networks are to be kept.

    Only the images that are `unseen` by `start` go into the figures. The others favor it, which is the safe side.
    """
    chosen = [graded_sample(images) for _, images in folds]
    seen = {image.fingerprint for own in chosen for image in own} - {image.fingerprint for image in unseen}
    # All are graded with the start's second stage, so that only the networks differ.
    new = [
        finding
        for (model, _), own in zip(folds, chosen, strict=True)
        for finding in findings_of(classifier_of(model), own, start or model, seen)
    ]
    if start:
        old = findings_of(classifier_of(start), [image for own in chosen for image in own], start, seen)
        if sum(finding.cost for finding in new) > sum(finding.cost for finding in old):
            _log.warning("The new networks grade held-out slides worse than %s, whose own are kept.", start.label)
            return Verdict(old, start, keeps_start=True)
    return Verdict(new, start)


def slide_scores(findings: Sequence[Finding]) -> dict[str, float | None]:
    """A pattern's recall is the share of the slides whose grade names it in which two cells or more have it."""
    is_tumor = np.array([bool(finding.stated.group) for finding in findings], bool)
    called = np.array([bool(finding.group) for finding in findings], bool)
    scores = {
        "slides": len(findings),
        "tumor_auc": auc(is_tumor, np.array([finding.tumor_odds for finding in findings])),
        "recall_non-tumor": share(~called[~is_tumor]),
        "recall_tumor": share(called[is_tumor]),
    }
    for pattern, name in enumerate(checks.PATTERNS, GP3):
        found = [f.class_counts[pattern] > 1 for f in findings if f.stated.group and all(f.may_have(pattern))]
        scores[f"recall_{name}"] = share(np.array(found))
    return {name: None if np.isnan(value) else round(value, 4) for name, value in scores.items()}


def graded_sample(images: Sequence[StoredImage]) -> list[StoredImage]:
    """Those of a fold's images by whose grades it is judged."""
    graded = [i for i in images if (i.source.grade or i.source.case_grade) and not i.source.is_patch]
    return sample_by_grade([image for image in graded if sum(image.label_counts)], _SLIDES_A_FOLD, 0)


def findings_of(
    classify: Classifier, images: Sequence[StoredImage], grader: Model, seen: Container[str] = ()
) -> list[Finding]:
    """What `classify` finds in graded images, with the second stage of `grader`. `seen` holds fingerprints."""
    findings, thresholds, svm = [], grader.settings.thresholds, grader.svm
    for numbers in graded_together(images):
        slides = [images[number] for number in numbers]
        group, odds, counts = 0, -np.inf, np.zeros(len(CLASSES), int)
        for slide in slides:
            probabilities = classify(slide)
            group = max(group, grade_cells(probabilities, thresholds, svm, slide.cells[slide.is_tissue]).grade_group)
            odds = max(odds, float(np.sort(tumor_odds(probabilities))[-FOCUS_CELLS:].mean()))
            counts += np.bincount(probabilities.argmax(1), minlength=len(CLASSES))
        stated = slides[0].source.case_grade or slides[0].source.grade
        assert stated
        findings.append(Finding(stated, slides[0].fingerprint in seen, group, odds, counts))
    return findings


def _is_chance(is_positive: np.ndarray, scores: np.ndarray) -> bool:
    area = auc(is_positive, scores)
    luck = stats.mannwhitneyu(scores[is_positive], scores[~is_positive], alternative="greater").pvalue
    return bool(area < checks.MIN_AUC or (area < _PLAIN_AUC and luck > _SIGNIFICANCE))
