"""A newly trained model beside another, on cases that neither was trained or calibrated on."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import compress
from typing import Any

import numpy as np

from gleason_jax.common.files import write_json
from gleason_jax.common.locations import Location
from gleason_jax.common.vocabulary import CLASSES, GRADES
from gleason_jax.grading.comparison import compare, tally
from gleason_jax.grading.grade import grade_cells, grade_heatmap
from gleason_jax.grading.isup import grade_index
from gleason_jax.grading.thresholds import cell_classes
from gleason_jax.models.model import Model
from gleason_jax.pipeline.heatmaps import map_slides
from gleason_jax.slides.labels import Label
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.tables import name_key
from gleason_jax.training.data.cases import case_numbers
from gleason_jax.training.data.cell_store import CellStore, StoredImage
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import DataOptions, Source
from gleason_jax.training.finishing import with_second_stage
from gleason_jax.training.held_out import HeldOut, hold_out, scoring_engine
from gleason_jax.training.recipe import Recipe
from gleason_jax.training.workspace import Workspace

FORMAT_VERSION = 1
TEST, CROSS_VALIDATION = "test", "cross_validation"

_CALLS_FILE = "held_out_calls.json"
_PARTS = 3


@dataclass(frozen=True)
class _Calls:
    """What a model made of an image: an index into `GRADES`, and the `tally` of its labelled cells."""

    grade: int | None = None
    cells: list[list[int]] | None = None


def record_held_out_calls(
    workspace: Workspace, recipe: Recipe, images: Sequence[StoredImage], model: Model, held_out: Sequence[HeldOut]
) -> None:
    """Where there is no test split, grades each training slide with networks and a second stage that never saw it.

    The model's own second stage was fitted on these heatmaps, so each third of the cases gets one from the others.
    """
    if _test_images(images, model):
        return
    parts, calls = case_numbers([one.image for one in held_out]) % _PARTS, dict[str, object]()
    for part in set(parts.tolist()):
        if others := list(compress(held_out, parts != part)):
            refitted = with_second_stage(model, others, recipe.composites, recipe.seed)
            calls |= {one.image.fingerprint: asdict(_calls(one, refitted)) for one in compress(held_out, parts == part)}
    write_json(workspace.folder / _CALLS_FILE, {"format_version": FORMAT_VERSION, "calls": calls})


def compare_trained(
    model: Model, before: Model, data: Sequence[Location], workspace: Workspace, options: DataOptions = DataOptions()
) -> dict[str, Any]:
    """Scores the test split, or else what `record_held_out_calls` stored: slides if any has a grade, or else cells.

    If `before` has seen all those cases, `model` is scored alone. `left_out` counts images, and names none.
    """
    images = _stored([s for s in find_sources(data, options) if not s.is_other_stain], model, workspace, options)
    case_of = dict(zip(images, map(str, case_numbers(images)), strict=True))
    unseen = set(_unseen(images, before))
    if test := _test_images(images, model):
        chosen = [image for image in test if _is_graded(image.source)] or test
        new = _run(model, chosen, model, workspace, options)
    else:
        new = _recorded(images, workspace)
        chosen = [image for image in new if _is_graded(image.source)] or list(filter(_has_labelled_cells, new))
    old = _run(before, [image for image in chosen if image in unseen], model, workspace, options)
    # What a model's parent has seen has shaped that model too.
    is_paired = bool(old.keys() & new.keys()) or model.settings.provenance.get("parent") == before.label
    models = [old, new] if is_paired else [new]
    scored = [image for image in chosen if all(image in calls for calls in models)]
    seen = len(set(chosen) - unseen) if is_paired else 0
    left_out = {f"of cases that {before.settings.name} has seen": seen}
    left_out["not graded by a model"] = len(chosen) - len(scored) - seen
    result = describe(before, model, TEST if test else CROSS_VALIDATION, left_out)
    if not scored:
        return result
    sources, cases = [image.source for image in scored], [case_of[image] for image in scored]
    if _is_graded(sources[0]):
        return result | compare_grades(sources, cases, np.array([[own[i].grade for own in models] for i in scored]))
    return result | {"unit": "cells", **compare(np.array([[own[i].cells for own in models] for i in scored]), cases)}


def describe(before: Model, model: Model, basis: str, left_out: dict[str, int]) -> dict[str, Any]:
    """What a comparison says beside its figures."""
    models = {"before": before.label, "new": model.label}
    counted = {reason: count for reason, count in left_out.items() if count}
    return {"format_version": FORMAT_VERSION, **models, "basis": basis, "left_out": counted}


def compare_grades(sources: Sequence[Source], cases: Sequence[str], called: np.ndarray) -> dict[str, Any]:
    """`called` is `[slides, models]`. Slides that have only their case's grade count once, by the highest call."""
    together, as_cases = defaultdict[object, list[int]](list), {name_key(s.case or "") for s in sources if not s.grade}
    for number, source in enumerate(sources):
        together[case if (case := name_key(source.case or "")) in as_cases else number].append(number)
    tallies = []
    for key, numbers in together.items():
        stated = sources[numbers[0]].case_grade if key in as_cases else sources[numbers[0]].grade
        assert stated
        tallies.append([tally([grade_index(stated.group)], [call], len(GRADES)) for call in called[numbers].max(0)])
    figures = compare(np.array(tallies), [cases[first] for first, *_ in together.values()])
    return {"unit": "grades of cases or slides" if as_cases else "slides", **figures}


def _is_graded(source: Source) -> bool:
    return bool(source.grade or source.case_grade) and not source.is_patch


def _has_labelled_cells(image: StoredImage) -> bool:
    return any(image.label_counts[: Label.UNLABELLED])


def _unseen(images: Sequence[StoredImage], model: Model) -> list[StoredImage]:
    """The images of the cases that the model was neither trained nor calibrated on."""
    cases, seen = case_numbers(images), {*model.settings.trained_on, *model.settings.calibrated_on}
    return list(compress(images, ~np.isin(cases, cases[[image.fingerprint in seen for image in images]])))


def _test_images(images: Sequence[StoredImage], model: Model) -> list[StoredImage]:
    test = _unseen([image for image in images if image.source.split == TEST], model)
    return [image for image in test if _is_graded(image.source) or _has_labelled_cells(image)]


def _stored(sources: Sequence[Source], model: Model, workspace: Workspace, options: DataOptions) -> list[StoredImage]:
    # Not `load_images`, which would wait for the other processes of a run on several hosts. They have ended.
    store = CellStore(workspace.cells_folder, model.settings.mpp, model.settings.stain_target, options)
    return list(store.load_all(sources))


def _recorded(images: Sequence[StoredImage], workspace: Workspace) -> dict[StoredImage, _Calls]:
    path = workspace.folder / _CALLS_FILE
    calls = json.loads(path.read_bytes())["calls"] if path.exists() else {}
    return {image: _Calls(**calls[image.fingerprint]) for image in images if image.fingerprint in calls}


def _run(
    model: Model, images: Sequence[StoredImage], stored_for: Model, workspace: Workspace, options: DataOptions
) -> dict[StoredImage, _Calls]:
    """The model's calls, for those of the images that it can grade."""
    if not images:
        return {}
    own, stored = ((one.settings.mpp, one.settings.stain_target) for one in (model, stored_for))
    call = _grade_slides if own != stored and _is_graded(images[0].source) else _classify_cells
    found = {}
    for done, (image, calls) in enumerate(zip(images, call(model, images, workspace, options), strict=True), start=1):
        workspace.on_progress(f"Scoring {model.label}", done, len(images))
        if calls:
            found[image] = calls
    return found


def _grade_slides(
    model: Model, images: Sequence[StoredImage], _workspace: Workspace, options: DataOptions
) -> Iterator[_Calls | None]:
    """Grades the slides from their files, for a model that needs other pixels than those that are stored."""
    requests = [SlideRequest(i.source.image, options.mpp, i.source.mpp, i.source.stain) for i in images]
    for mapped in map_slides(scoring_engine(model, model.settings.context), requests):
        grading = mapped.heatmap and grade_heatmap(mapped.heatmap, model.settings.thresholds, model.svm)
        yield _Calls(grade_index(grading.grade_group)) if grading else None


def _classify_cells(
    model: Model, images: Sequence[StoredImage], workspace: Workspace, options: DataOptions
) -> Iterator[_Calls | None]:
    own = _stored([image.source for image in images], model, workspace, options)
    calls = {one.image: _calls(one, model) for one in hold_out(model, model.settings.context, own)}
    return map(calls.get, own)


def _calls(one: HeldOut, model: Model) -> _Calls:
    thresholds, is_labelled = model.settings.thresholds, one.labels != Label.UNLABELLED
    grading = grade_cells(one.probabilities, thresholds, model.svm, one.positions)
    cells = tally(one.labels[is_labelled], cell_classes(one.probabilities[is_labelled], thresholds), len(CLASSES))
    return _Calls(grade_index(grading.grade_group), cells.tolist())
