"""What a verdict survives, and who may give one."""

import json
import shutil
import socket
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

import gleason_jax
from gleason_jax.assistant.database import Database
from gleason_jax.common.errors import UsageError
from gleason_jax.results.verdicts import VerdictStore
from gleason_jax.review.server import create_app
from gleason_jax.web.accounts import Accounts, set_account
from tests import drawing
from tests.command import run
from tests.review.conftest import box, grade_as_gp3


def standing(reader, name):
    return [(one["reader"], one["action"], one["difference"], one["has_model_changed"]) for one in reader.listed(name)]


def test_a_confirmation_keeps_its_grade_when_the_model_changes_under_a_running_server(ana, results, graded, reader_of):
    ana.give("1.tif", "3+3")
    ana.give("2.tif", "benign")
    page_from_before = ana.slide("3.tif")
    assert standing(ana, "1.tif") == [("Ana", "confirmed", None, False)]
    assert standing(ana, "2.tif") == [("Ana", "corrected", "false cancer", False)]
    gleason_jax.regrade(results, model=graded / "benign")
    ana.send(page_from_before, "3+3")
    assert standing(ana, "1.tif") == standing(ana, "3.tif") == [("Ana", "confirmed", "missed cancer", True)]
    assert standing(ana, "2.tif") == [("Ana", "corrected", None, True)]
    row = ana.export()[0]["1.tif"]
    assert (row["grade"], row["shown_score"], row["model_score"]) == ("3+3", "3+3", "benign")
    assert row["shown_model"].startswith("tumor@") and row["model"].startswith("benign@")

    gleason_jax.regrade(results, model=graded / "tumor", out=(copy := results.with_name("copy")))
    there = reader_of(copy)
    assert standing(there, "1.tif") == [("Ana", "confirmed", None, False)]
    there.give("1.tif", "4+3")
    gleason_jax.regrade(results, model=graded / "tumor", out=copy)
    assert there.export()[0]["1.tif"]["grade"] == "4+3"


def test_verdicts_follow_a_moved_folder_and_not_a_replaced_slide(graded, tmp_path, reader_of):
    old, new = tmp_path / "old", tmp_path / "new"
    for seed in (0, 1):
        drawing.write_slide(old / f"{seed}.tif", drawing.biopsy(seed))
    grade_as_gp3(old, old / "out", graded / "tumor")
    for name in ("0.tif", "1.tif"):
        reader_of(old / "out").give(name, "4+4", note="kept", regions=[box("GP4", 300, 200, 500, 400)])
    ana = reader_of(old.rename(new) / "out")
    before = ana.slide("1.tif")
    assert ana.tile(before, 0, 0, 0).status_code == 200
    assert ana.export()[0]["1.tif"]["image"] == str(new / "1.tif")
    grade_as_gp3(new, new / "out", graded / "benign")
    assert standing(ana, "1.tif") == [("Ana", "corrected", "missed cancer", True)]

    drawing.write_slide(new / "1.tif", drawing.biopsy(5))
    assert not (changed := ana.slide("1.tif"))["tiles"] and changed["problem"] and changed["picture"]
    assert [ana.tile(before, 0, column, 0).status_code for column in (0, 1)] == [409, 409]
    assert (row := ana.export()[0]["1.tif"])["not_for_training"] and not row["image"]

    grade_as_gp3(new, new / "out", graded / "tumor")
    assert ana.tile(before, 0, 0, 0).status_code == 409 and ana.send(before, "5+5").status_code == 410
    assert ana.client.get(f"/api/slides/{before['key']}/pictures/{before['picture']}").status_code == 404
    assert [(one["is_of_other_file"], one["note"]) for one in ana.slide("1.tif")["verdicts"]] == [(True, "kept")]
    rows, remarks = ana.export()
    assert list(rows) == ["0.tif"] and "replaced" in remarks
    gleason_jax.drop(new / "out", ["1.tif"])
    assert "dropped" in ana.export()[1] and ana.send(before, "5+5").status_code == 404


def test_a_stale_page_overwrites_nothing_even_through_another_server(ana, results, reader_of):
    other_tab = reader_of(results, " ANA")
    stale = other_tab.slide("1.tif")
    ana.give("1.tif", "3+4", note="first")
    assert (refused := other_tab.send(stale, "benign")).status_code == 409
    assert [(one["score"], one["note"]) for one in refused.json()["verdicts"]] == [("3+4", "first")]
    # What was sent before, and whose answer got lost, is no rival.
    assert other_tab.send(stale, "3+4", note="first").status_code == 200
    stale = other_tab.slide("1.tif")
    ana.give("1.tif", None)
    assert ana.listed("1.tif") == [] and other_tab.send(stale, "4+4").status_code == 409
    (file,) = (results / "review" / "verdicts").iterdir()
    assert [json.loads(line)["score"] for line in file.read_text().splitlines()] == ["3+4", None]


def test_a_line_cut_off_by_a_kill_or_a_clock_set_back_loses_no_other_verdict(ana, results, monkeypatch, caplog):
    ana.give("1.tif", "3+4")
    (file,) = (results / "review" / "verdicts").iterdir()
    file.write_bytes(file.read_bytes() + file.read_bytes()[:50])
    monkeypatch.setattr("gleason_jax.results.verdicts.time", type("Clock", (), {"time": lambda: 5.0}))
    ana.give("1.tif", "4+3")
    assert [one.score for one in VerdictStore(results).of_slide(ana.keys["1.tif"])] == ["4+3"]
    assert "cut off or damaged" in caplog.text
    file.write_bytes(file.read_bytes() + b'{"format_version": 2}\n')
    with pytest.raises(UsageError, match="later release"):
        create_app(results, None)


def test_a_verdict_that_cannot_be_stored_is_not_called_stored(ana, results):
    (results / "review").touch()
    assert (answer := ana.send(ana.slide("1.tif"), "3+3")).status_code == 503 and "cannot be written" in answer.text
    assert ana.listed("1.tif") == []


@pytest.mark.parametrize(
    "wrong",
    [
        {"score": "7"},
        {"note": "x" * 10_001},
        {"regions": [box("GP6", 0, 0, 9, 9)]},
        {"regions": [box("GP3", 0, 0, 1e9, 9)]},
    ],
    ids=range(4),
)
def test_nonsense_is_refused(ana, wrong):
    assert ana.send(ana.slide("1.tif"), **{"score": "3+3"} | wrong).status_code == 422


def test_the_first_format_opens(results, reader_of, request):
    key = reader_of(results).keys["1.tif"]
    line = (request.path.parent / "verdict_of_0.3.0.json").read_text().replace("KEY", key)
    (results / "review" / "verdicts").mkdir(parents=True)
    (results / "review" / "verdicts" / "any.jsonl").write_text(line)
    row = reader_of(results).export()[0]["1.tif"]
    assert (row["grade"], row["reviewed_by"], row["reviewed_at"]) == ("4+3", "Zoë", "2027-01-15T08:00:00+00:00")
    assert row["note"] == "Cribriform" and row["annotation"]


def test_an_account_gives_its_own_name_and_the_guards_hold(results, tmp_path):
    with closing(Database(tmp_path / "a.sqlite", create=True)) as database:
        set_account(database, "Zoë Lee", "a long enough password")
        client = TestClient(create_app(results, Accounts(database), port=8005), "http://127.0.0.1:8005")
        assert client.get("/api/sign-in").json()["has_accounts"] and client.get("/api/slides").status_code == 401
        assert client.post("/api/session", json={"name": "zoë lee", "password": "a long enough password"}).is_success
        assert list(client.cookies) == ["gleason_review_8005"]
        path = f"/api/slides/{client.get('/api/slides').json()['slides'][0]['key']}/verdict"
        body = {"id": "1", "score": "3+3", "content": "", "shown": {"model": "m", "status": "failed", "score": None}}
        for headers, status in (
            ({"host": "elsewhere.test"}, 400),
            ({"origin": "http://127.0.0.1:8006"}, 403),
            ({"page-user": "Ana"}, 401),
            ({"sec-fetch-site": "same-origin"}, 403),
        ):
            assert client.put(path, json=body, headers=headers).status_code == status
        assert client.put(path, json=body | {"pad": "x" * 1_000_000}).status_code == 413
        (stored,) = client.put(path, json=body | {"reader": "Ana"}).json()["verdicts"]
        assert (stored["reader"], stored["has_account"]) == ("Zoë Lee", True)


def test_the_command_refuses_what_cannot_work(results, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        (tmp_path / "no.pem").write_text("not a certificate")
        for words, cause in (
            ([results], f"Port {port}"),
            ([results, "--host", "0.0.0.0"], "--certificate and --key"),
            ([results, "--certificate", tmp_path / "no.pem"], "not a PEM certificate"),
            ([results, "--database", tmp_path / "none.sqlite"], "no database"),
            ([shutil.copytree(results / "tissue", tmp_path / "other")], "holds no results"),
        ):
            result = run("review", *words, "--port", port)
            assert result.exit_code == 2 and cause in result.output and "secret" not in result.output
