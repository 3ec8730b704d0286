"""`evaluate` never passes off slides that shaped the model as a test of it."""

import json

import pytest

from gleason_jax.common.files import fingerprint
from gleason_jax.models.folder import load_model, save_model
from tests import drawing
from tests.command import run


def evaluate(folder, grades, *options):
    result = run("evaluate", grades, "--reference", folder / "truth.csv", "--json", folder / "e.json", *options)
    return result, json.loads((folder / "e.json").read_text()) if result.exit_code == 0 else None


@pytest.fixture
def study(tmp_path):
    """The model was trained on a and calibrated on b, and gets only those and c right. a and c are of one case."""
    for name in "abcde":
        (tmp_path / f"{name}.svs").write_text(name)
    trained, calibrated = (fingerprint(tmp_path / f"{name}.svs") for name in "ab")
    save_model(load_model().with_settings(trained_on=(trained,), calibrated_on=(calibrated,)), tmp_path / "model")
    (tmp_path / "truth.csv").write_text("slide,grade,case\na,1,A\nb,1,B\nc,1,A\nd,1,D\ne,1,E")
    (tmp_path / "grades.csv").write_text("slide,grade\na.svs,1\nb.svs,1\nc.svs,1\nd.svs,0\ne.svs,0")
    return tmp_path


def test_seen_slides_and_their_cases_are_left_out(study):
    result, found = evaluate(study, study / "grades.csv", "--model", study / "model")
    assert (found["seen_in_training"], found["count"], found["agreement"]["value"]) == (["a.svs", "b.svs"], 2, 0)
    assert found["left_out"]["of a case seen in training"] == ["c.svs"] and found["unchecked"] == []
    assert "seen in training: 2" in result.output


def test_including_them_is_said_everywhere(study):
    options = "--model", study / "model", "--include-seen", "--report", study / "e.html"
    result, found = evaluate(study, study / "grades.csv", *options)
    assert (found["seen_in_training"], found["includes_seen"], found["count"]) == (["a.svs", "b.svs"], True, 5)
    assert "Optimistic" in result.output and "figures are optimistic" in (study / "e.html").read_text()


def test_what_cannot_be_checked_is_not_called_unseen(study):
    result, found = evaluate(study, study / "grades.csv")
    assert len(found["unchecked"]) == 5 and "could not be checked" in result.output
    (study / "d.svs").unlink()
    assert evaluate(study, study / "grades.csv", "--model", study / "model")[1]["unchecked"] == ["d.svs"]


def test_a_study_of_seen_slides_alone_is_refused(study):
    (study / "grades.csv").write_text("slide,grade,seen_in_training\na.svs,1,yes")
    result, _ = evaluate(study, study / "grades.csv")
    assert result.exit_code == 2 and "--include-seen" in result.output


def test_a_results_folder_needs_neither_its_model_nor_its_slides(tmp_path):
    slides = [tmp_path / f"{number}.tif" for number in range(2)]
    for number, slide in enumerate(slides):
        drawing.write_slide(slide, drawing.texture(256, 256, number, 14), 2)
    save_model(load_model().with_settings(trained_on=(fingerprint(slides[0]),)), tmp_path / "model")
    assert run("grade", *slides, "--model", tmp_path / "model", "--out", tmp_path / "results").exit_code == 0
    for slide in slides:
        slide.unlink()
    (tmp_path / "truth.csv").write_text("slide,grade\n0,1\n1,1")
    _, found = evaluate(tmp_path, tmp_path / "results")
    assert (found["seen_in_training"], found["count"], found["unchecked"]) == ([str(slides[0])], 1, [])
