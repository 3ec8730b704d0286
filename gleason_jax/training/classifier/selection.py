"""Many candidates are trained. Of the best on the tuning cases, the best on the validation cases is kept."""

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import optax
import safetensors.numpy
from scipy.special import expit
from sklearn.model_selection import StratifiedGroupKFold

from gleason_jax.common.errors import TrainingError, UsageError
from gleason_jax.common.files import write_json
from gleason_jax.common.installation import VERSION
from gleason_jax.common.locations import Location
from gleason_jax.grading.metrics import auc, bootstrap
from gleason_jax.inference.folded_densenet import FoldedDenseNet
from gleason_jax.models.classifier import Classifier, ClassifierSettings
from gleason_jax.models.folder import load_any_model, save_classifier
from gleason_jax.networks.densenet.module import DenseNet, imagenet_densenet
from gleason_jax.networks.network import Network
from gleason_jax.networks.weights import Weights
from gleason_jax.training import checks
from gleason_jax.training.classifier.patches import OutlinedArea, Patch, PatchSampler, find_regions, with_class_labels
from gleason_jax.training.classifier.settings import Selection, Sgd
from gleason_jax.training.data.batches import example_batches
from gleason_jax.training.data.cases import case_numbers, train_split
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import TRAIN, DataOptions
from gleason_jax.training.loop import Feed, Task
from gleason_jax.training.precision import compute_type
from gleason_jax.training.workspace import Workspace, describe_images

TUNE, VALIDATION, TEST = "tune", "validation", "test"
_HELD_OUT_FOLDS, _SCORED_AT_ONCE = 5, 4


def train_classifier(
    data: Sequence[Location], workspace: Workspace, settings: Selection, options: DataOptions = DataOptions()
) -> Classifier:
    """Reads the data, trains a patch classifier on it or resumes that, and saves it in the workspace's folder."""
    options = with_class_labels(options, settings.classes)
    sources = [replace(s, split=VALIDATION) if s.is_validation else s for s in find_sources(data, options)]
    return select(workspace.load_images(sources, settings, options), workspace, settings)


def select(images: Sequence[StoredImage], workspace: Workspace, settings: Selection) -> Classifier:
    """Trains every candidate on the images, and saves and returns the best, unless it is no better than guessing."""
    splits = _split(images, settings)
    start = imagenet_densenet(settings.weights)
    facts = [(image.source.diagnosis, image.source.label) for image in images]
    workspace.claim("selection", {"setting": settings, "data": describe_images(images), "diagnosis": facts})
    if workspace.has_model:
        finished = load_any_model(workspace.out)
        assert isinstance(finished, Classifier)
        return finished
    candidates = []
    for number in range(1, settings.candidates + 1):
        candidates.append(_candidate(number, start, splits, workspace, settings))
        workspace.on_progress("Candidates", number, settings.candidates)
    if not (trained := [candidate for candidate in candidates if TUNE in candidate]):
        raise TrainingError("Every candidate's loss stopped being finite. Try lower rates.")
    finalists = sorted(trained, key=functools.partial(_merit, TUNE), reverse=True)[: settings.finalists]
    for finalist in finalists:
        finalist[VALIDATION] = _score(_weights(workspace, finalist), splits[VALIDATION], settings)
    winner = max(finalists, key=functools.partial(_merit, VALIDATION))
    weights, provenance = _weights(workspace, winner), {"candidates": candidates, "chosen": winner["name"]}
    problems = _problems(winner[VALIDATION], VALIDATION)
    if splits[TEST]:
        provenance[TEST] = scores = _score(weights, splits[TEST], settings)
        problems += _problems(scores, TEST)
    described = ClassifierSettings(
        name=workspace.out.resolve().name,
        **settings.model_dump(include={"classes", "mpp", "patch_px"}),
        trained=True,
        notice=checks.accept(problems, workspace),
        provenance={"gleason_jax": VERSION, "selection": settings.model_dump(mode="json"), **provenance},
        trained_on=tuple(sorted({image.fingerprint for image in images if image.source.split != TEST})),
    )
    save_classifier(classifier := Classifier(described, weights), workspace.out)
    return classifier


def _split(images: Sequence[StoredImage], settings: Selection) -> dict[str, list[OutlinedArea]]:
    """A tuning or validation split that the data lacks is a fifth of the training cases."""
    training = train_split(images)
    regions = {image: find_regions(image, settings.classes) for image in images}
    split_of = {image: image.source.split for image in images}
    if lacking := [name for name in (TUNE, VALIDATION) if name not in split_of.values()]:
        main_classes = [max(regions[image], key=lambda region: region.cell_count).class_index for image in training]
        cases = case_numbers(training)
        if min(len(set(cases[np.equal(main_classes, index)])) for index in (0, 1)) < _HELD_OUT_FOLDS:
            raise UsageError(
                f"Each class needs {_HELD_OUT_FOLDS} training cases, or splits named {' and '.join(lacking)}."
            )
        folds = StratifiedGroupKFold(_HELD_OUT_FOLDS, shuffle=True, random_state=settings.seed)
        for name, (_, held) in zip(lacking, folds.split(cases, main_classes, cases), strict=False):
            split_of |= {training[number]: name for number in held}
    splits: dict[str, list[OutlinedArea]] = {}
    for name in (TRAIN, TUNE, VALIDATION, TEST):
        splits[name] = [region for image in images if split_of[image] == name for region in regions[image]]
        if splits[name] and len({region.class_index for region in splits[name]}) < 2:
            raise UsageError(f"The {name} split has only {settings.classes[splits[name][0].class_index]}.")
    return splits


def _candidate(
    number: int, start: Weights, splits: dict[str, list[OutlinedArea]], workspace: Workspace, settings: Selection
) -> dict[str, Any]:
    name, generator = f"candidate{number}", np.random.default_rng((settings.seed, number))
    if (record := workspace.folder / name / "scores.json").exists():
        return json.loads(record.read_bytes())
    rate, seed = float(np.exp(generator.uniform(*np.log(settings.rates)))), int(generator.integers(2**31))
    sampler, network = PatchSampler(splits[TRAIN], settings, seed), DenseNet(start, compute_type(settings.precision))
    feed = Feed(
        functools.partial(example_batches, sampler, settings.batch, 1, workspace.worker_count),
        settings.batch,
        settings.steps,
        seed,
    )
    found: dict[str, Any] = {"name": name, "rate": rate}
    try:
        workspace.run_task(
            name, network, lambda: Task(_loss, sgd(settings.optimizer), feed, hyperparameters={"rate": rate})
        )
    except TrainingError:
        found["diverged"] = True
    else:
        found[TUNE] = _score(network.weights(), splits[TUNE], settings)
    write_json(record, found)
    return found


@functools.cache
def sgd(settings: Sgd) -> optax.GradientTransformation:
    """SGD with momentum and a staircase decay. The rate is in its state, so all candidates share one compiled step."""
    staircase = optax.exponential_decay(1.0, settings.rate_decay_steps, settings.rate_decay, staircase=True)
    return optax.inject_hyperparams(
        lambda rate: optax.chain(optax.sgd(staircase, settings.momentum), optax.scale(rate))
    )(rate=1.0)


def _loss(network: Network, _teachers: Sequence[Network], patches: Patch, _key: jax.Array) -> jax.Array:
    logits = network(jax.numpy.asarray(patches.pixels)).mean((1, 2, 3))
    return optax.sigmoid_binary_cross_entropy(logits, patches.is_first_class).mean()


def _merit(split: str, candidate: dict[str, Any]) -> tuple[float, float]:
    return candidate[split]["accuracy"], candidate[split]["auc"]["value"]


def _problems(scores: dict[str, Any], split: str) -> list[str]:
    """What in a split's scores shows that the network guesses, or all but never calls one class."""
    return checks.auc_problems(scores["auc"]["value"], f"the {split} split") + [
        f"it finds {recall:.0%} of the {name} in the {split} split"
        for name, recall in scores["recalls"].items()
        if recall < checks.MIN_RECALL
    ]


def _weights(workspace: Workspace, candidate: dict[str, Any]) -> Weights:
    return safetensors.numpy.load_file(workspace.weights_file(candidate["name"]))


def _score(weights: Weights, regions: Sequence[OutlinedArea], settings: Selection) -> dict[str, Any]:
    """Accuracy and AUC on patches, and on slides by their patches' mean. The AUC's interval draws whole cases."""
    network, count = FoldedDenseNet(weights), settings.scored_patches_per_slide
    p = np.empty((len(regions), count))
    for row, region in zip(p, regions, strict=True):
        for first in range(0, count, _SCORED_AT_ONCE):
            pixels = np.stack([region.patch(first + number, settings).pixels for number in range(_SCORED_AT_ONCE)])
            row[first : first + _SCORED_AT_ONCE] = expit(network.logit_maps(pixels).mean((1, 2)))[: count - first]
    is_first = np.array([region.class_index == 0 for region in regions])
    truth, cases = is_first.repeat(count), case_numbers([region.image for region in regions]).repeat(count)
    is_right = (p.ravel() > 0.5) == truth
    return {
        "cases": len(set(cases.tolist())),
        "patches": p.size,
        "accuracy": float(is_right.mean()),
        "recalls": dict(zip(settings.classes, (float(is_right[own].mean()) for own in (truth, ~truth)), strict=True)),
        "auc": bootstrap(lambda rows: auc(truth[rows], p.ravel()[rows]), cases),
        "slide_accuracy": float(np.mean((p.mean(1) > 0.5) == is_first)),
        "slide_auc": auc(is_first, p.mean(1)),
    }
