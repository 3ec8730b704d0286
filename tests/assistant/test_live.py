"""The real `serve` command, with a browser and with many users."""

import base64
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx2
import pytest
from fastapi.testclient import TestClient

from gleason_jax.assistant.database import Database
from gleason_jax.assistant.server import create_app
from gleason_jax.web import accounts
from gleason_jax.web.sessions import COOKIE
from tests.assistant.readers import PASSWORD, guarded_routes, picture, read_csv
from tests.assistant.tabs import file_named
from tests.browsers import in_both_browsers
from tests.command import wait_for

HOSTILE = "<img src=x onerror=alert(1)>"
GIVE_FILE = """([kind, content]) => {
  const files = new DataTransfer();
  files.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], "patch.png"));
  // Firefox's own ClipboardEvent cannot be given files.
  const event = new Event(kind, { bubbles: true, cancelable: true });
  document.body.dispatchEvent(Object.assign(event, { dataTransfer: files, clipboardData: files }));
}"""

# Playwright is not told when Firefox downloads a Blob, so the file is taken as the page hands it over.
CATCH_DOWNLOAD = """() => {
  const [address, blobs] = [URL.createObjectURL, []];
  URL.createObjectURL = (blob) => (blobs.push(blob), address(blob));
  window.downloaded = new Promise((resolve) => (HTMLAnchorElement.prototype.click = async function () {
    resolve([this.download, await blobs.pop().text()]);
  }));
}"""
ASK_ALL = """(routes) => Promise.all(routes.map(async ([method, url]) => (await fetch(url, { method })).status))"""


@pytest.fixture(scope="module")
def over_tls(classifier, tmp_path_factory):
    """The address, folder and output of a server that was started in an empty folder."""
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    if not shutil.which("openssl"):
        pytest.skip("there is no openssl on the PATH")
    making = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run(making.split(), cwd=folder, check=True, capture_output=True)
    files = "--certificate", folder / "certificate.pem", "--key", folder / "key.pem", "--database", folder / "a.sqlite"
    command = sys.executable, "-m", "gleason_jax", "serve", "--model", classifier, "--port", str(port), *files
    with (output := folder / "output").open("w") as file, subprocess.Popen(command, stdout=file) as server:
        try:
            wait_for(server, lambda: "medical" in output.read_text())
            yield f"https://127.0.0.1:{port}", folder, " ".join(output.read_text().split())
        finally:
            server.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def make_accounts(folder, names):
    with closing(Database(folder / "a.sqlite", create=True)) as database:
        for name in names:
            accounts.set_account(database, name, PASSWORD)


def test_serve_says_that_its_database_is_new(over_tls):
    address, _, output = over_tls
    assert "new, empty database" in output and "Nobody can sign in yet" in output and address in output


@in_both_browsers
def test_a_whole_case_of_two_classes_over_tls(over_tls, page, browser, app):
    from playwright.sync_api import expect

    address, folder, _ = over_tls
    make_accounts(folder, [reader := browser.browser_type.name])
    page.goto(address)

    def assert_a_stranger_gets_nothing():
        routes = [(method, path.format(case_id=1, patch_id=1)) for method, path in guarded_routes(app)]
        assert page.evaluate(ASK_ALL, routes) == [401] * len(routes)

    def sign_in(password):
        page.fill("#sign-in [name=name]", reader)
        page.fill("#sign-in [name=password]", password)
        page.keyboard.press("Enter")

    sign_in("wrong")
    expect(page.locator("#problem")).to_contain_text("password is wrong")
    sign_in(PASSWORD)
    expect(page.locator("#user")).to_have_text(reader)
    assert [(cookie["secure"], cookie["httpOnly"]) for cookie in page.context.cookies()] == [(True, True)]
    page.fill("#new-case [name=name]", HOSTILE)
    page.keyboard.press("Enter")
    expect(page.locator("#case-name")).to_have_text(HOSTILE)

    page.set_input_files("#files", file_named(f"{HOSTILE}.tif", picture(0, kind="TIFF", grain=2)))
    # Or the next file could reach the server first.
    expect(page.locator("#waiting b")).to_have_count(1)
    for kind, content in (("drop", picture(1, kind="WEBP", grain=40)), ("paste", b"no picture")):
        page.evaluate(GIVE_FILE, [kind, base64.b64encode(content).decode()])
    expect(page.locator("#uploads")).to_contain_text("neither PNG, JPEG, TIFF nor WebP")
    expect(page.locator("#waiting b")).to_have_text([f"{HOSTILE}.tif", "patch.png"])
    assert page.locator("#waiting input").first.input_value() == "", "no size is assumed"
    page.locator("#waiting input").first.press_sequentially("1,0")
    expect(page.locator("#waiting form").first).to_contain_text("256 × 256 µm")
    page.get_by_text("Dismiss").click()
    page.click("#confirm-all")

    expect(page.locator(".patch")).to_have_count(2)
    assert not page.locator("canvas").count() and page.is_hidden("#verdict")
    page.check("#first [value=HCC]")
    page.get_by_text("Save and show the model").click()
    expect(page.locator("canvas")).to_have_count(4)
    expect(page.locator("#first-answer")).to_contain_text("first diagnosis was HCC")
    calls = {text.partition(": ")[2] for text in page.locator(".patch b").all_inner_texts()}
    assert page.is_visible("#disagreement") == (len(calls) > 1)
    page.fill("#opacity", "20")
    expect(page.locator("canvas").first).to_have_css("opacity", "0.2")

    page.check("#feedback [value=CC]")
    page.fill("#feedback textarea", HOSTILE)
    page.context.clear_cookies()
    assert_a_stranger_gets_nothing()
    page.click("#feedback button")
    sign_in(PASSWORD)
    page.click("#feedback button")
    expect(page.locator("#saved")).to_contain_text("Saved")
    page.reload()
    expect(page.locator("#feedback textarea")).to_have_value(HOSTILE)
    expect(page.locator("#cases")).to_contain_text("CC")
    page.evaluate(CATCH_DOWNLOAD)
    page.click("#download")
    name, table = page.evaluate("downloaded")
    assert re.fullmatch(r"feedback-\d{4}-\d\d-\d\d\.csv", name)
    assert [row["diagnosis"] for row in read_csv(table)] == ["HCC", "CC"]
    page.get_by_text("Remove").first.click()
    expect(page.locator("#saved")).to_contain_text("before the patches changed")
    page.click("#delete-case")
    expect(page.locator("#cases a")).to_have_count(0)
    page.click("#sign-out")
    expect(page.locator("#sign-in")).to_be_visible()


def test_twenty_users_lose_no_feedback_when_the_server_is_killed(launch, classifier, explainer, tmp_path, capfd):
    make_accounts(tmp_path, names := [f"reader{number}" for number in range(20)])
    address, acknowledged, is_killed = f"http://127.0.0.1:{(port := free_port())}", {}, threading.Event()
    server = launch("serve", "--port", port, "--database", tmp_path / "a.sqlite", "--model", classifier)
    wait_for(server, lambda: is_listening(port))
    # Without TLS there is nothing to verify, and each client would load the system's certificates.
    options = {"base_url": f"{address}/api", "timeout": 300, "trust_env": False, "verify": False}
    clients = {name: httpx2.Client(**options) for name in names}

    def work(name):
        client = clients[name]
        client.post("/session", json={"name": name, "password": PASSWORD}).raise_for_status()
        path = f"/cases/{client.post('/cases', json={'name': name}).raise_for_status().json()['id']}"
        client.post(f"{path}/patches?mpp=1", content=picture()).raise_for_status()
        try:
            for number in range(10**6):
                client.put(f"{path}/feedback", json={"diagnosis": "CC", "comment": str(number)}).raise_for_status()
                acknowledged[name] = path, number
                time.sleep(0.05)
        except httpx2.TransportError:
            assert is_killed.is_set()

    with ThreadPoolExecutor(20) as pool:
        users = [pool.submit(work, name) for name in names]
        wait_for(server, lambda: len(acknowledged) == 20 or any(user.done() for user in users))
        is_killed.set()
        server.kill()
        [user.result() for user in users]
    output = capfd.readouterr().out
    assert "Serving" in output and "empty" not in output and "Nobody" not in output
    # Starting again is opening the file again, with the journal that the kill left.
    with (
        closing(Database(tmp_path / "a.sqlite")) as database,
        TestClient(create_app(explainer, database), address) as again,
    ):
        for name, (path, number) in acknowledged.items():
            with closing(clients[name]) as client:
                cookie = {"cookie": f"{COOKIE}={client.cookies[COOKIE]}"}
            assert int(again.get(f"/api{path}", headers=cookie).json()["feedback"]["comment"]) in (number, number + 1)
