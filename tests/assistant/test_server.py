import codecs
import json
import sqlite3
import struct
import time
import zlib
from contextlib import closing

import pytest
from typer.testing import CliRunner

from gleason_jax import UsageError
from gleason_jax.cli.main import app as command
from gleason_jax.web import accounts
from gleason_jax.web.guards import MAX_UPLOAD_BYTES
from gleason_jax.web.sessions import COOKIE
from tests.assistant.readers import PASSWORD, guarded_routes, new_case, picture
from tests.command import run

FEEDBACK = {"diagnosis": "CC", "comment": "=cmd|' /C calc'!A0"}


def test_every_route_is_shut_to_strangers_and_to_other_users(app, client_of):
    owner, other, stranger = client_of("owner"), client_of("other"), client_of()
    before = owner.get(new_case(owner, "secret", blind=True)).json()
    bodies = {"first-diagnosis": {"diagnosis": "CC"}, "feedback": FEEDBACK, "{patch_id}": {"mpp": 0.5}}
    bodies |= {"cases": {"name": "own"}, "{case_id}": {"name": "own"}}
    routes = sorted(guarded_routes(app), key=lambda route: route == ("DELETE", "/api/session"))
    for method, path in routes:
        url, last = path.format(case_id=before["id"], patch_id=before["patches"][0]["id"]), path.rpartition("/")[2]
        request = {"content": picture(), "params": {"mpp": 1}} if last == "patches" else {"json": bodies.get(last)}
        assert stranger.request(method, url, **request).status_code == 401
        answer = other.request(method, url, **request)
        assert (answer.status_code == 404 if "{" in path else answer.is_success) and "secret" not in answer.text
    other = client_of("other")
    for method in ("GET", "PATCH", "DELETE"):
        url = f"{new_case(other, method)}/patches/{before['patches'][0]['id']}"
        assert other.request(method, url, json={"mpp": 1}).status_code == 404
    assert owner.get(f"/api/cases/{before['id']}").json() == before


def test_a_blind_case_shows_nothing_until_the_reader_has_answered(client_of, explainer):
    client = client_of("reader")
    path = new_case(client, blind=True, patches=2)
    assert (
        "probabilities" not in client.get(path).text
        and client.put(f"{path}/feedback", json=FEEDBACK).status_code == 409
    )
    assert client.put(f"{path}/first-diagnosis", json={"diagnosis": "GP3"}).status_code == 422
    case = client.put(f"{path}/first-diagnosis", json={"diagnosis": "HCC"}).json()
    mean = sum(patch["result"]["probabilities"]["CC"] for patch in case["patches"]) / 2
    assert (
        case["prediction"]["probabilities"]["CC"] == pytest.approx(mean)
        and len(case["patches"][0]["result"]["maps"]["CC"]) == 8
    )
    assert client.put(f"{path}/first-diagnosis", json={"diagnosis": "CC"}).status_code == 409
    assert client.get(f"{path}/patches/{case['patches'][1]['id']}").content == picture(1)


def test_uploads_are_refused_quickly_with_their_cause(client_of):
    client = client_of("reader")
    path = f"{new_case(client, patches=0)}/patches"

    def claiming(side):
        header = b"IHDR" + struct.pack(">II", side, side) + picture()[24:29]
        return picture()[:12] + header + struct.pack(">I", zlib.crc32(header)) + picture()[33:]

    for query, request, status, cause in (
        ("?mpp=nan", {"content": picture()}, 422, "pixel size must be"),
        ("", {"content": b""}, 422, "it is empty"),
        ("?mpp=1", {"content": b"<html>"}, 422, "neither PNG, JPEG, TIFF nor WebP"),
        ("?mpp=0.1", {"content": claiming(6000)}, 422, "limit is 25,000,000"),
        ("?mpp=0.1", {"content": claiming(60_000)}, 422, "too large"),
        ("?mpp=1", {"content": b"", "headers": {"content-length": str(MAX_UPLOAD_BYTES + 1)}}, 413, "limit"),
        ("?mpp=1", {"content": iter([picture()])}, 411, "length"),
    ):
        answer = client.post(path + query, **request)
        assert (answer.status_code, cause in answer.json()["detail"]) == (status, True)
    assert client.post("/api/cases", json={"name": "x" * 70_000}).status_code == 413
    assert client.post("/api/cases", json={"name": " 1 "}).status_code == 409


def test_other_sites_and_other_host_names_are_refused(client_of):
    client = client_of("reader")
    for headers in ({"origin": "http://127.0.0.1:9000"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}):
        assert client.post("/api/cases", json={"name": "a"}, headers=headers).status_code == 403
    assert client.get("/api/cases", headers={"host": "rebound.example:8000"}).status_code == 400
    assert client.post("/api/cases", json={"name": "a"}, headers={"origin": "http://127.0.0.1:8000"}).status_code == 201
    assert "default-src 'self'" in client.get("/").headers["content-security-policy"]


def test_sessions_expire_and_nothing_secret_is_stored(client_of, database, monkeypatch, use_real_hashes):
    use_real_hashes()
    client, name = client_of("reader"), {"name": "READER", "password": PASSWORD}
    cookie = client.post("/api/session", json=name).headers["set-cookie"]
    assert all(part in cookie for part in ("HttpOnly", "SameSite=strict", "Max-Age=28800"))
    assert PASSWORD not in client.post("/api/session", json={"password": PASSWORD}).text
    with database.transaction() as connection:
        stored = "\n".join(connection.iterdump())
    assert "$argon2id$v=19$m=65536,t=3" in stored and PASSWORD not in stored and client.cookies[COOKIE] not in stored
    assert {path.stat().st_mode & 0o077 for path in database.path.parent.iterdir()} == {0}
    later = time.time() + accounts.SESSION_SECONDS + 1
    token = {"cookie": f"{COOKIE}={client.cookies[COOKIE]}"}
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: later)
        assert client.get("/api/cases", headers=token).status_code == 401
    assert (
        client.delete("/api/session", headers=token).is_success
        and client.get("/api/cases", headers=token).status_code == 401
    )
    client = client_of("reader")
    assert run("account", "reader", "--disable", "--database", database.path).exit_code == 0
    assert client.get("/api/cases").status_code == client.post("/api/session", json=name).status_code == 401


@pytest.mark.parametrize("name", ["reader", "nobody"])
def test_guessing_is_slowed_alike_whether_or_not_the_account_exists(client_of, monkeypatch, name):
    client_of("reader")
    client = client_of()
    answers = [client.post("/api/session", json={"name": name, "password": "guess"}).status_code for _ in range(5)]
    right = {"name": name.upper(), "password": PASSWORD}
    assert answers == [401] * 5 and client.post("/api/session", json=right).status_code == 429
    later = time.time() + 31
    monkeypatch.setattr(time, "time", lambda: later)
    assert client.post("/api/session", json=right).status_code == (204 if name == "reader" else 401)


def test_exported_feedback_is_a_reader_study(client_of, database, tmp_path):
    for reader in ("a", "b"):
        client = client_of(reader)
        for name in ("007", "=8"):
            path = new_case(client, name, blind=True)
            client.put(f"{path}/first-diagnosis", json={"diagnosis": "HCC"})
            client.put(f"{path}/feedback", json=FEEDBACK)
    own = client.get("/api/feedback.csv").text
    assert own.count("\nb,") == 4 and "\na," not in own and ",=" not in own
    (tmp_path / "truth.csv").write_text("slide,truth\n007,CC\n=8,CC")
    words = (
        "export-feedback",
        "--database",
        database.path,
        "--truth",
        tmp_path / "truth.csv",
        "--out",
        tmp_path / "reads.csv",
    )
    assert run(*words).exit_code == 0 and "would be lost" in run(*words).output
    assert (tmp_path / "reads.csv").read_bytes().startswith(codecs.BOM_UTF8)
    assert run("reader-study", tmp_path / "reads.csv", "--json", tmp_path / "s.json").exit_code == 0
    accuracy = json.loads((tmp_path / "s.json").read_text())["readers"]["a"]["accuracy"]
    is_cc = client.get(path).json()["prediction"]["call"] == "CC"
    assert [accuracy[arm]["value"] for arm in ("model", "unassisted", "assisted")] == [is_cc, 0, 1]


def test_the_commands_refuse_what_is_unsafe(tmp_path):
    where = "--database", str(tmp_path / "a.sqlite")
    assert "10 to 256" in CliRunner().invoke(command, ["account", "x", *where], input="short\n").output
    assert CliRunner().invoke(command, ["account", "x", *where], input=f"{PASSWORD}\n").exit_code == 0
    assert "--certificate" in run("serve", "--host", "0.0.0.0", *where).output
    assert run("serve", "--model", tmp_path / "none", "--database", tmp_path / "b").exit_code == 2
    assert not (tmp_path / "b").exists(), "or the next start would not be called new"
    with closing(sqlite3.connect(tmp_path / "theirs.sqlite")) as connection:
        connection.execute("CREATE TABLE patients (name)")
    assert "another program's" in run("serve", "--database", tmp_path / "theirs.sqlite").output


def test_a_page_is_refused_under_another_users_cookie(app, client_of):
    client = client_of("Zoë B")
    case = client.get(path := new_case(client)).json()
    for route, methods in app.openapi()["paths"].items():
        url = route.format(case_id=case["id"], patch_id=case["patches"][0]["id"])
        for method in methods.keys() - ({"post"} if url == "/api/session" else set()):
            answer = client.request(method, url, headers={"page-user": "Ann"})
            assert answer.status_code == 401 and "another user" in answer.text
            if method != "get":
                assert client.request(method, url, headers={"sec-fetch-site": "same-origin"}).status_code == 403
    assert client.get(path, headers={"page-user": "Zo%C3%AB%20B"}).json() == case


def test_signing_in_ends_the_session_that_it_replaces_and_nothing_is_cached(client_of):
    client_of("b")
    client = client_of("a")
    case = client.get(path := new_case(client)).json()
    for url in ("/", path, f"{path}/patches/{case['patches'][0]['id']}", "/api/feedback.csv"):
        assert client.get(url).headers["cache-control"] == "no-store"
    earlier = {"cookie": f"{COOKIE}={client.cookies[COOKIE]}"}
    client.post("/api/session", json={"name": "b", "password": PASSWORD})
    assert client.get(path, headers=earlier).status_code == 401


def test_an_answer_is_refused_if_the_case_is_not_as_it_was_seen(client_of):
    client = client_of("reader")
    path = new_case(client, blind=True, patches=2)
    ids = [patch["id"] for patch in client.get(path).json()["patches"]]

    def put(route, body, patches, saved=None):
        return client.put(f"{path}/{route}", json=body | {"seen": {"patches": patches, "saved": saved}})

    assert put("first-diagnosis", {"diagnosis": "CC"}, ids[:1]).status_code == 409
    assert put("first-diagnosis", {"diagnosis": "CC"}, ids).status_code == 200
    assert "patches have changed" in put("feedback", FEEDBACK, ids[:1]).text
    first = put("feedback", FEEDBACK, ids).json()["feedback"]
    assert "another conclusion" in put("feedback", FEEDBACK | {"comment": "older"}, ids).text
    assert client.get(path).json()["feedback"] == first
    assert put("feedback", FEEDBACK, ids, first["saved"]).status_code == 200
    assert put("feedback", FEEDBACK, ids, first["saved"]).status_code == 409


def test_names_that_a_reader_study_would_join_are_one_name(client_of, database, tmp_path):
    client = client_of("Zoë")
    new_case(client, "Äb 1", patches=0)
    assert client.post("/api/cases", json={"name": "a\u0308b  1"}).status_code == 409
    with pytest.raises(UsageError, match="account named Zoë"):
        accounts.set_account(database, "ZOË", PASSWORD)
    (truth := tmp_path / "truth.csv").write_text("slide,truth\nx,Bénin  tissue\nX,be\u0301nin tissue", "utf-8")
    assert run("export-feedback", "--database", database.path, "--truth", truth, "--out", tmp_path / "r").exit_code == 0
