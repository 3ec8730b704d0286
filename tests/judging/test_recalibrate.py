"""`recalibrate`, mostly on results folders of made-up heatmaps, whose slides do not exist."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from gleason_jax.grading.result import SlideResult
from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.inference.engine import Engine
from gleason_jax.models.folder import load_model, save_model
from gleason_jax.results.plans import Plan, PlannedSlide, Shard
from gleason_jax.results.slide_files import FinishedSlide
from gleason_jax.results.store import ResultStore
from gleason_jax.training import recalibration
from tests import heatmaps
from tests.command import rows, run
from tests.training.lab import write_lab

START = Thresholds(non_tumor=0.2, gp4_over_gp3=0.55, gp5_over_gp3=0.77, gp5_over_gp4=0.66)
# At this lab the networks are unsure of tumor, so that a threshold of 0.2 misses it all.
UNSURE = np.array([[0.97, 0.01, 0.01, 0.01], *(np.eye(4)[1:] * 0.62 + [0.35, 0.01, 0.01, 0.01])])
PATTERNS = {0: (0, 0), 1: (1, 1), 2: (1, 2), 3: (2, 1), 4: (2, 2)}


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Stores a slide for each Grade Group given, and recalibrates. Gives the output, the model and the comparison."""
    monkeypatch.setattr(Engine, "outputs", lambda *_: pytest.fail("The networks ran."))

    def call(groups, *options, columns=lambda number: {}, svm=None, context="tissue", **settings):
        start = {"thresholds": START, "trained_on": (), "calibrated_on": ()} | settings
        model = replace(load_model().with_settings(name="old", **start), svm=svm)
        for folder in ("old", "new", "results"):
            shutil.rmtree(tmp_path / folder, ignore_errors=True)
        save_model(model, tmp_path / "old")
        store = ResultStore.create(tmp_path / "results")
        manifest = [{"Grade": str(group), **columns(number)} for number, group in enumerate(groups)]
        planned = [
            PlannedSlide(f"k{n}", f"{n}.svs", row.pop("case", ""), ("s", "s"), other_columns=tuple(row.items()))
            for n, row in enumerate(manifest)
        ]
        store.start(Plan(model.label, tuple(planned)), Shard(), {})
        for number, (slide, group) in enumerate(zip(planned, groups, strict=True)):
            first, second = PATTERNS[group]
            classes = heatmaps.core((first, slice(6), slice(4)), (second, slice(6), slice(4, 6)), length=7 + number % 5)
            heatmap = heatmaps.heatmap_of(classes, UNSURE)
            result = SlideResult(slide.slide, "graded", model.label, context, networks=model.networks_hash)
            result = replace(model.second_stage.graded(result, heatmap), fingerprint=f"f{number}")
            store.add(slide, "s", FinishedSlide(result, {"heatmap": heatmap.as_npz()}))
        store.write_tables()
        return again(*options)

    def again(*options):
        result = run(
            "recalibrate", tmp_path / "results", "--model", tmp_path / "old", "--out", tmp_path / "new", *options
        )
        output = " ".join(result.output.split())
        if result.exit_code:
            assert not (tmp_path / "new" / "model.json").exists()
            return output, None, None
        return output, load_model(tmp_path / "new"), json.loads((tmp_path / "new/training/comparison.json").read_text())

    call.again = again
    return call


def from_number(first):
    return lambda number: {"split": "test" if number >= first else "train"}


def test_scarce_grades_move_only_the_thresholds_that_they_can_tell_and_keep_the_svm(lab, tmp_path):
    svm = heatmaps.svm_for(1)
    output, model, found = lab([0, 1] * 8, svm=svm, context="window")
    assert model.settings.thresholds == replace(START, non_tumor=0.4) and model.settings.context == "window"
    np.testing.assert_equal(vars(model.svm), vars(svm))
    assert found["basis"] == "cross_validation" and found["measures"]["missed_cancers"]["counts"] == [8, 0]
    assert "only thresholds were fitted" in output and "The new model is better than old in missed cancers" in output
    assert ".svs" not in "".join(path.read_text() for path in (tmp_path / "new").rglob("*.json"))


def test_the_test_split_is_scored_as_evaluate_scores_it_and_is_not_fitted_on(lab, tmp_path):
    _, model, found = lab([*PATTERNS] * 12, columns=from_number(50))
    assert model.svm and model.settings.calibrated_on == tuple(sorted(f"f{number}" for number in range(50)))
    assert (found["basis"], found["count"], found["measures"]["agreement"]["counts"]) == ("test", 10, [2, 10])
    assert run("regrade", tmp_path / "results", "--model", tmp_path / "new", "--out", tmp_path / "after").exit_code == 0
    truth = "".join(f"{row['slide']},{row['manifest_Grade']}\n" for row in rows(tmp_path / "results"))
    (tmp_path / "truth.csv").write_text(f"slide,grade\n{truth}")
    runs = tmp_path / "results", tmp_path / "after"
    run("evaluate", *runs, "--reference", tmp_path / "truth.csv", "--json", tmp_path / "e.json")
    evaluated = json.loads((tmp_path / "e.json").read_text())["measures"]
    assert all(
        evaluated[name]["difference"]["value"] == own["difference"]["value"] for name, own in found["measures"].items()
    )


def test_no_case_is_graded_by_thresholds_that_it_helped_to_fit(lab, monkeypatch):
    fitted_on, graded, fit, grade = {}, [], recalibration._fit, recalibration._grades

    def noting_fit(model, slides, scarce):
        stage = fit(model, slides, scarce)
        fitted_on[id(stage)] = stage, {slide.case for slide in slides}
        return stage

    def noting_grades(slides, stage):
        graded.append(({slide.case for slide in slides}, fitted_on.get(id(stage), (None, set()))[1]))
        return grade(slides, stage)

    monkeypatch.setattr(recalibration, "_fit", noting_fit)
    monkeypatch.setattr(recalibration, "_grades", noting_grades)
    _, _, found = lab([0, 1] * 14, columns=lambda number: {"case": f"c{number // 2}"})
    parts = graded[2:]
    assert found["cases"] == 14 == sum(len(held) for held, _ in parts)
    assert all(used and not held & used for held, used in parts)


def test_cases_that_the_old_model_was_calibrated_on_are_not_compared(lab):
    pairs = {"columns": lambda number: {"case": f"c{number // 2}"}}
    _, _, found = lab([0, 1] * 14, **pairs, calibrated_on=("f0", "f3"))
    assert (found["count"], found["left_out"]) == (24, {"of cases that old has seen": 4})
    output, model, found = lab([0, 1] * 8, calibrated_on=tuple(f"f{number}" for number in range(16)))
    assert model and "measures" not in found and "not compared" in output


def test_a_reference_overrules_the_manifest_and_may_be_a_panel(lab, tmp_path):
    reads = [f"{n},{reader},{n % 2 if reader != 'c' else 3}" for n in range(14) for reader in "abc"]
    (tmp_path / "truth.csv").write_text("\n".join(["slide,reader,grade", *reads]))
    output, model, _ = lab([0, 1] * 8, "--reference", tmp_path / "truth.csv", columns=lambda _: {"Grade": "4"})
    assert model.settings.provenance["second_stage"]["slides"] == {
        "non-tumor": 7,
        "GG1": 7,
        "GG2": 0,
        "GG3": 0,
        "GG4-5": 0,
    }
    assert "Left out 14.svs, 15.svs: It has no true grade" in output


@pytest.mark.parametrize(
    ("groups", "changes", "cause"),
    [
        ([0] * 12 + [1] * 3, {}, "5 slides on each side"),
        ([0, 1] * 4, {}, "at least 10 cases"),
        ([0, 1] * 6, {"columns": from_number(0)}, "The test split's 12 are only scored"),
        ([0, 1] * 6, {"trained_on": ("f2",)}, "trained on 1 of these slides, such as 2.svs"),
        ([0, 1] * 8, {"columns": lambda n: {"case": f"c{n % 15}", **from_number(15)(n)}}, "in two splits"),
        ([0, 1] * 8, {"columns": lambda n: {"Grade": str(n // 2 % 2)}}, "guessing"),
    ],
)
def test_refusals(lab, groups, changes, cause):
    output, model, _ = lab(groups, **changes)
    assert model is None and cause in output


def test_a_damaged_heatmap_is_left_out_and_other_networks_are_refused(lab, tmp_path):
    lab([0, 1] * 8)
    shutil.rmtree(tmp_path / "new")
    save_model(load_model().with_settings(mpp=0.5), tmp_path / "other")
    assert "whose networks are not those of" in lab.again("--model", tmp_path / "other")[0]
    next((tmp_path / "results/heatmaps").glob("k3-*")).write_bytes(b"")
    output, model, _ = lab.again()
    assert "Left out 3.svs" in output and len(model.settings.calibrated_on) == 15


def test_a_table_of_slides_gives_the_same_model_as_their_results_folder(tmp_path):
    table = write_lab(tmp_path / "lab", 27)
    header, *lines = table.read_text().splitlines()
    table.write_text("\n".join([f"{header},stain", *lines[:-1], f"{lines[-1]},p63"]))
    table.with_name("24.tif").write_bytes(b"")
    run("grade", table, "--out", tmp_path / "results")
    models = []
    for data in (table, tmp_path / "results"):
        result = run(
            "recalibrate", data, "--model", "starter", "--keep-weak", "--out", out := tmp_path / data.stem / "new"
        )
        assert result.exit_code == 0 and "24.tif" in result.output and "26.tif" in result.output
        models.append(load_model(out))
    assert models[0].label == models[1].label and models[0].networks_hash == load_model().networks_hash
    assert models[0].settings.calibrated_on == models[1].settings.calibrated_on
    assert len(set(models[0].settings.calibrated_on) - set(load_model().settings.calibrated_on)) == 25
