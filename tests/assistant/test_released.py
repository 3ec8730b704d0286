"""What earlier versions stored, in tests/released. Each `shown.json` is what that version answered."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from gleason_jax import Explainer, UsageError
from gleason_jax.assistant import database as database_module
from gleason_jax.assistant.database import Database
from gleason_jax.assistant.server import create_app
from tests.assistant.readers import PASSWORD, new_case, picture, read_csv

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


def without_later_fields(fields):
    for name, empty in {"gleason_score": None, "grade_group": None, "file_name": "", "waiting": []}.items():
        assert fields.pop(name, empty) == empty
    return fields


def test_old_cases_show_what_their_reader_saw(client):
    assert [case["name"] for case in client.get("/api/cases").json()] == ["empty", "blind", "open", "007"]
    for case in SHOWN["cases"]:
        assert client.get(path := f"/api/cases/{case['id']}").json(object_hook=without_later_fields) == case
        assert all(client.get(f"{path}/patches/{one['id']}").content[:2] == b"\xff\xd8" for one in case["patches"])
    old, new = (read_csv(text) for text in (SHOWN["feedback"], client.get("/api/feedback.csv").text))
    assert [{name: row[name] for name in old[0]} for row in new] == old
    assert [(row["model_call"], row["date"][:7]) for row in new] == [("", ""), ("non-tumor", "2027-01")]


def test_a_database_of_version_2_keeps_its_patches_their_ids_and_its_conclusions(tmp_path, explainer):
    folder = RELEASED / "assistant_2"
    shown = json.loads((folder / "shown.json").read_bytes())
    with closing(Database(Path(shutil.copy(folder / "assistant.sqlite", tmp_path)))) as database:
        client = TestClient(create_app(explainer, database), "http://127.0.0.1")
        client.post("/api/session", json={"name": "Zoë", "password": PASSWORD}).raise_for_status()
        patches = [patch | {"file_name": ""} for patch in shown["patches"]]
        assert client.get("/api/cases/1").json() == shown | {"patches": patches, "waiting": []}
        with database.transaction() as connection:
            connection.execute("UPDATE cases SET model = ?", (explainer.model.label,))
        again = client.post("/api/cases/1/patches", content=client.get("/api/cases/1/patches/1").content)
        assert again.json()["detail"] == "This picture is in the case already."
        assert client.post("/api/cases/1/patches", content=picture()).json()["waiting"][0]["id"] == 3, "2 was removed"
        assert client.delete("/api/cases/1").is_success
        with database.transaction() as connection:
            assert not connection.execute("SELECT * FROM patches").fetchall()


def test_work_goes_on_in_an_old_database(client):
    assert client.put("/api/cases/3/first-diagnosis", json={"diagnosis": "GP3"}).json()["prediction"]["call"]
    assert client.put("/api/cases/2/feedback", json={"diagnosis": "GP4"}).is_success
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
