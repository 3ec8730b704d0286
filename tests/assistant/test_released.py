"""What 0.2.0 stored, in tests/released. Each `shown.json` is what that version answered."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gleason_jax import Explainer, UsageError
from gleason_jax.assistant import database as database_module
from gleason_jax.assistant.database import Database
from tests.assistant.conftest import PASSWORD, new_case

RELEASED = Path(__file__).parents[1] / "released"
SHOWN = json.loads((RELEASED / "assistant" / "shown.json").read_bytes())


@pytest.fixture
def old_file(tmp_path):
    return Path(shutil.copy(RELEASED / "assistant" / "assistant.sqlite", tmp_path))


@pytest.fixture
def database(old_file):
    Database(old_file).close()
    with closing(Database(old_file)) as opened_again:
        yield opened_again


@pytest.fixture
def client(client_of):
    (client := client_of()).post("/api/session", json={"name": "Zoë", "password": PASSWORD}).raise_for_status()
    return client


def without_scores(fields):
    assert fields.pop("gleason_score", None) is None and fields.pop("grade_group", None) is None
    return fields


def test_old_cases_show_what_their_reader_saw(client):
    assert [case["name"] for case in client.get("/api/cases").json()] == ["empty", "blind", "open", "007"]
    for case in SHOWN["cases"]:
        assert client.get(path := f"/api/cases/{case['id']}").json(object_hook=without_scores) == case
        assert all(client.get(f"{path}/patches/{one['id']}").content[:2] == b"\xff\xd8" for one in case["patches"])
    assert client.get("/api/feedback.csv").text == SHOWN["feedback"]


def test_work_goes_on_in_an_old_database(client):
    assert client.put("/api/cases/3/first-diagnosis", json={"diagnosis": "GP3"}).json()["prediction"]["call"]
    assert client.put("/api/cases/2/feedback", json={"agrees": True, "diagnosis": "GP4"}).is_success
    assert "begun with the model starter@" in client.post("/api/cases/2/patches?mpp=1", content=b"").text
    changed = client.delete("/api/cases/1/patches/1").json()
    assert (changed["feedback"]["prediction"]["call"], changed["prediction"]["call"]) == ("non-tumor", "GP4")
    assert client.get(new_case(client)).json()["prediction"]


def test_an_upgrade_that_fails_changes_nothing_and_a_later_format_is_refused(old_file, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(database_module, "mean_prediction", lambda _: 1 / 0)
        Database(old_file)
    with closing(sqlite3.connect(old_file)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
        assert "prediction" not in [column[1] for column in connection.execute("PRAGMA table_info(cases)")]
        connection.execute(f"PRAGMA user_version = {database_module.FORMAT_VERSION + 1}")
    with pytest.raises(UsageError, match="Upgrade gleason-jax"):
        Database(old_file)


def test_an_old_classifier_keeps_its_name_and_its_answer():
    folder = RELEASED / "classifier"
    explainer, shown = Explainer(folder / "model"), json.loads((folder / "shown.json").read_bytes())
    assert explainer.model.label == shown["label"]
    assert explainer.explain(folder / "patch.jpg", 0.5).probabilities == pytest.approx(shown["probabilities"], abs=0.01)
