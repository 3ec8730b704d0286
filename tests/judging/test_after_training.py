"""The table with which `train` ends. The networks are the starter's, and nothing is trained."""

import numpy as np
import pytest

from gleason_jax.cli import summaries
from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.models.folder import load_model
from gleason_jax.tables import StatedGrade
from gleason_jax.training import comparison
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import DataOptions, Source
from gleason_jax.training.held_out import HeldOut
from gleason_jax.training.presets import load_recipe
from gleason_jax.training.recipe import Reading
from gleason_jax.training.workspace import Workspace
from tests import heatmaps
from tests.training import lab


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return lab.write_lab(tmp_path_factory.mktemp("lab"), 10).parent


@pytest.fixture
def run(folder, tmp_path):
    """Ten slides in five cases, with the given columns. Gives the table, the workspace and the stored images."""

    def call(*columns, test_from=10):
        values = {"grade": lambda n: lab.SCORES[n % 5], "annotation": "{}.geojson".format}
        lines = [
            ",".join([f"{n}.tif,c{n // 2},{'test' if n >= test_from else 'train'}", *(values[c](n) for c in columns)])
            for n in range(10)
        ]
        (table := folder / f"{tmp_path.name}.csv").write_text(
            "\n".join([",".join(["slide,case,split", *columns]), *lines])
        )
        workspace, settings = Workspace(tmp_path, folder / "cells"), load_model().settings
        reading = Reading(mpp=settings.mpp, stain_target=settings.stain_target)
        return table, workspace, workspace.load_images(find_sources([table], DataOptions()), reading, DataOptions())

    return call


def model(name, non_tumor, *seen):
    """At 0 it calls no cell tumor, and at 1 every cell."""
    fingerprints = tuple(image.fingerprint for image in seen)
    return load_model().with_settings(name=name, thresholds=Thresholds(non_tumor), calibrated_on=fingerprints)


def test_the_test_split_is_scored_without_the_cases_that_either_model_has_seen(run, capsys):
    table, workspace, images = run("grade", test_from=2)
    found = comparison.compare_trained(model("new", 1, images[2]), model("old", 0, images[9]), [table], workspace)
    assert (found["basis"], found["count"], found["cases"]) == ("test", 4, 2)
    assert found["measures"]["missed_cancers"]["counts"] == [3, 0] and found["measures"]["false_alarms"]["counts"] == [
        0,
        1,
    ]
    summaries.print_held_out(found)
    output = capsys.readouterr().out
    assert "too few cases to tell whether the new model is better than old" in output and "old has seen: 2" in output


def test_slides_are_read_again_only_for_a_model_that_needs_other_pixels(run, monkeypatch):
    table, workspace, _ = run("grade", test_from=8)
    read_for, real = [], comparison.map_slides
    monkeypatch.setattr(
        comparison,
        "map_slides",
        lambda engine, slides: read_for.append(engine.model.settings.name) or real(engine, slides),
    )
    for before in (model("old", 0), model("normalizing", 0).with_settings(stain_target=(0.3, 0.6, 0.4))):
        found = comparison.compare_trained(model("new", 1), before, [table], workspace)
        assert found["measures"]["missed_cancers"]["counts"] == [2, 0]
    assert read_for == ["normalizing"]


def test_a_model_is_scored_alone_on_cases_that_the_starter_has_seen(run, capsys):
    table, workspace, images = run("grade", test_from=8)
    found = comparison.compare_trained(model("new", 1), model("old", 0, *images), [table], workspace)
    assert found["measures"]["missed_cancers"]["counts"] == [0] and "verdict" not in found
    summaries.print_held_out(found)
    assert "not compared with old" in capsys.readouterr().out


def test_outlines_without_grades_are_scored_by_cell_and_by_one_process_alone(run, monkeypatch):
    table, workspace, images = run("annotation", test_from=8)
    monkeypatch.setattr("jax.process_count", lambda *_: 2)
    monkeypatch.setattr("jax.experimental.multihost_utils.sync_global_devices", pytest.fail)
    found = comparison.compare_trained(model("new", 1), model("old", 0), [table], workspace)
    tumor = sum(int(np.isin(image.cell_labels[image.is_tissue], (1, 2, 3)).sum()) for image in images[8:])
    assert found["unit"] == "cells" and found["measures"]["missed_cancers"]["counts"] == [tumor, 0] and tumor


def test_without_a_test_split_each_case_gets_a_second_stage_that_never_saw_it(run, monkeypatch):
    table, workspace, images = run("grade", "annotation")
    held_out = [HeldOut(i, 0, heatmaps.SURE[np.ones(i.is_tissue.sum(), int)]) for i in images]
    fits = []

    def fit(new, others, *_):
        fits.append({one.image.source.case for one in others})
        return new.with_settings(thresholds=Thresholds(0 if "c0" not in fits[-1] else 1))

    monkeypatch.setattr(comparison, "with_second_stage", fit)
    comparison.record_held_out_calls(workspace, load_recipe("fine-tune"), images, model("new", 1), held_out)
    found = comparison.compare_trained(model("new", 1, *images), model("old", 0), [table], workspace)
    assert fits == [{"c1", "c2", "c4"}, {"c0", "c2", "c3"}, {"c0", "c1", "c3", "c4"}]
    # The first of these misses the three cancers of c0 and c3.
    assert found["basis"] == "cross_validation" and found["measures"]["missed_cancers"]["counts"] == [8, 3]


def test_a_grade_of_a_whole_case_is_held_against_its_highest_slide(tmp_path):
    sources = [Source(tmp_path, case="a", case_grade=StatedGrade(2))] * 3 + [Source(tmp_path, grade_group=0)]
    found = comparison.compare_grades(sources, list("aaab"), np.array([[0, 0], [0, 2], [0, 1], [0, 0]]))["measures"]
    assert (found["missed_cancers"]["counts"], found["agreement"]["counts"]) == ([1, 0], [1, 2])
