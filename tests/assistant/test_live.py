"""The real `serve` command, with a browser and with many users."""

import base64
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx2
import pytest

from gleason_jax.assistant.database import Database
from gleason_jax.models.folder import load_model
from gleason_jax.web import accounts
from tests.assistant.conftest import PASSWORD, picture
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


@pytest.fixture
def serve(launch, tmp_path):
    """Starts a server on the same loopback port and database each time."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    def start(*options):
        process = launch("serve", "--port", port, "--database", tmp_path / "a.sqlite", *options)
        wait_for(process, is_listening)
        return process, f"http://127.0.0.1:{port}"

    return start


def make_accounts(folder, names):
    with closing(Database(folder / "a.sqlite", create=True)) as database:
        for name in names:
            accounts.set_account(database, name, PASSWORD)


@in_both_browsers
def test_a_whole_case_in_the_browser(serve, page, tmp_path):
    from playwright.sync_api import expect

    make_accounts(tmp_path, ["reader"])
    page.goto(serve()[1])

    def sign_in(password):
        page.fill("#sign-in [name=name]", "reader")
        page.fill("#sign-in [name=password]", password)
        page.keyboard.press("Enter")

    sign_in("wrong")
    expect(page.locator("#problem")).to_contain_text("password is wrong")
    sign_in(PASSWORD)
    expect(page.locator("#notice")).to_have_text(load_model().settings.notice)
    page.fill("#new-case [name=name]", HOSTILE)
    page.keyboard.press("Enter")
    expect(page.locator("#case-name")).to_have_text(HOSTILE)

    page.set_input_files("#files", {"name": "a.png", "mimeType": "image/png", "buffer": picture(0, grain=2)})
    for kind, content in (("drop", picture(1, grain=40)), ("paste", b"no picture")):
        page.evaluate(GIVE_FILE, [kind, base64.b64encode(content).decode()])
    waiting = page.locator("#waiting form")
    expect(waiting).to_have_count(3)
    waiting.first.get_by_text("Confirm").click()
    assert waiting.first.locator("input").input_value() == "" and not page.locator(".patch").count(), (
        "no size is assumed"
    )
    waiting.first.locator("input").fill("1,0")
    for left in (2, 1):
        waiting.first.get_by_text("Confirm").click()
        expect(waiting).to_have_count(left)
    waiting.get_by_text("Confirm").click()
    expect(waiting).to_contain_text("neither PNG, JPEG, TIFF nor WebP")
    waiting.get_by_text("Discard").click()

    assert page.locator(".patch").count() == 2 and not page.locator("canvas").count() and page.is_hidden("#verdict")
    page.check("#first [value=GP5]")
    page.get_by_text("Save and show the model").click()
    expect(page.locator("canvas")).to_have_count(8)
    expect(page.locator("#first-answer")).to_contain_text("first diagnosis was GP5")
    calls = {text.partition(": ")[2] for text in page.locator(".patch b").all_inner_texts()}
    assert page.is_visible("#disagreement") == (len(calls) > 1)
    tinted = page.locator("#patches").screenshot()
    page.fill("#opacity", "0")
    assert page.locator("#patches").screenshot() != tinted

    page.check("#feedback [value=No]")
    page.check("#feedback [value=GP4]")
    page.fill("#feedback textarea", HOSTILE)
    page.context.clear_cookies()
    page.click("#feedback button")
    sign_in(PASSWORD)
    page.click("#feedback button")
    expect(page.locator("#saved")).to_contain_text("Saved")
    page.reload()
    expect(page.locator("#feedback textarea")).to_have_value(HOSTILE)
    expect(page.locator("#cases")).to_contain_text("GP4")
    page.get_by_text("Remove").first.click()
    expect(page.locator("#saved")).to_contain_text("before the patches changed")
    page.click("#delete-case")
    expect(page.locator("#cases a")).to_have_count(0)
    page.click("#sign-out")
    expect(page.locator("#sign-in")).to_be_visible()


def test_twenty_users_lose_no_feedback_when_the_server_is_killed(serve, classifier, tmp_path):
    make_accounts(tmp_path, names := [f"reader{number}" for number in range(20)])
    (server, address), acknowledged, is_killed = serve("--model", classifier), {}, threading.Event()
    clients = {name: httpx2.Client(base_url=f"{address}/api", timeout=300, trust_env=False) for name in names}

    def work(name):
        client = clients[name]
        client.post("/session", json={"name": name, "password": PASSWORD}).raise_for_status()
        path = f"/cases/{client.post('/cases', json={'name': name}).raise_for_status().json()['id']}"
        client.post(f"{path}/patches?mpp=1", content=picture()).raise_for_status()
        try:
            for number in range(10**6):
                client.put(
                    f"{path}/feedback", json={"agrees": True, "diagnosis": "CC", "comment": str(number)}
                ).raise_for_status()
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
    serve("--model", classifier)
    for name, (path, number) in acknowledged.items():
        with closing(clients[name]) as client:
            assert int(client.get(path).json()["feedback"]["comment"]) in (number, number + 1)
