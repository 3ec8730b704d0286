"""The review page, in real browsers."""

import json
import re
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest
import uvicorn

from gleason_jax.results.verdicts import VerdictStore
from gleason_jax.review.pixels import Pixels
from gleason_jax.review.server import create_app
from gleason_jax.slides.annotations import read_regions
from gleason_jax.web.secret_link import SecretLink
from tests.browsers import in_both_browsers
from tests.command import run, wait_for
from tests.review.conftest import HOSTILE, rows_of

expect = pytest.importorskip("playwright.sync_api").expect

PUBLIC = {("post", "/api/session"), ("get", "/api/sign-in")}


@pytest.fixture
def start_command(results):
    """Starts the real command, on the same port each time. Gives its process and the link that it prints."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def start():
        command = [sys.executable, "-m", "gleason_jax", "review", results, "--port", str(port)]
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        return process, next(line.strip() for line in process.stdout if line.startswith("http"))

    with ExitStack() as stack:
        yield start


@pytest.fixture
def link(results, monkeypatch):
    """Of a server in this process."""
    monkeypatch.setattr(Pixels, "warm_up", lambda _: None)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(results, gate := SecretLink()), log_config=None))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/#secret={gate.secret}"
        server.should_exit = server.force_exit = True
        thread.join()


def sign_in(page, name, link=None):
    if link:
        page.goto(link)
    page.fill("[name=reader]", name)
    page.keyboard.press("Enter")
    expect(page.locator("#signed-in")).to_be_visible()


def shows(page, name):
    expect(page.locator("#slide-name")).to_have_text(name)
    page.wait_for_selector("#slide-view[aria-busy=false] canvas[data-sharp=true]")


def enter(page, keys, state="saved"):
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#save-state")).to_have_attribute("data-state", state)


def stored(results):
    """Each reader's score and note, by the slide's file name."""
    verdicts = [one for some in VerdictStore(results).by_slide().values() for one in some]
    return {(one.slide.rpartition("/")[2], one.reader): (one.score, one.note) for one in verdicts}


def downloaded(folder, earlier):
    """A file that is still being written has another ending."""
    return b"".join(path.read_bytes() for path in set(folder.iterdir()) - earlier if path.suffix in ("", ".csv"))


def assert_strangers_get_nothing(page, key):
    """Asks every route, with the page's own cookies and for a slide that exists."""
    paths = page.evaluate("fetch('/api/openapi.json').then((answer) => answer.json())")["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods if (method, path) not in PUBLIC]
    assert len(routes) == 10
    asks = [[method.upper(), re.sub(r"{\w+}", "0", path.replace("{key}", key))] for method, path in routes]
    ask = "([method, path]) => fetch(path, {method}).then(async (answer) => [answer.status, await answer.json()])"
    assert page.evaluate(f"(asks) => Promise.all(asks.map({ask}))", asks) == [[401, {"detail": "Sign in first."}]] * 10


@in_both_browsers
def test_from_the_worklist_to_the_exported_table_across_a_kill(page, start_command, results, ana, downloads, tmp_path):
    server, link = start_command()
    page.goto(link.partition("#")[0])
    expect(page.locator("#needs-link")).to_be_visible()
    assert_strangers_get_nothing(page, ana.keys["1.tif"])
    sign_in(page, "Dr. Zoë Li", link)
    assert "secret" not in page.url
    page.fill("#case", "P1")
    page.select_option("#review", "todo")
    page.click("th.of-slide button")
    expect(page.locator("td.of-slide")).to_have_text(["1.tif", "blank.tif", "cut.tif", "lost.tif", "sizeless.tif"])
    page.click("#continue")

    shows(page, "1.tif")
    enter(page, "c")
    enter(page, "4+3")
    expect(page.locator("#verdict-remark")).to_have_text("You corrected 3+3 to 4+3.")
    enter(page, "r4")
    # The slide's tissue and one cell around it, 512 × 320 px, are fitted into the canvas with 20 px to spare.
    stage = page.locator("#viewer canvas").bounding_box()
    scale = min((stage["width"] - 40) / 512, (stage["height"] - 40) / 320)
    for number, (x, y) in enumerate([(200, 100), (330, 100), (330, 220), (200, 220)]):
        page.mouse.move(
            stage["x"] + stage["width"] / 2 + (x - 256) * scale, stage["y"] + stage["height"] / 2 + (y - 160) * scale
        )
        if not number:
            page.mouse.down()
    page.mouse.up()
    expect(page.locator("#regions li")).to_have_count(1)
    enter(page, "")

    server.kill()
    server.wait()
    enter(page, "e=1+1", "unsaved")
    expect(page.locator("#unsaved")).to_contain_text("does not answer")
    server, link = start_command()
    expect(page.locator("#needs-link")).to_be_visible()
    expect(page.locator("#slide-name")).to_be_hidden()
    assert_strangers_get_nothing(page, ana.keys["1.tif"])
    page.goto(link)
    sign_in(page, "Dr. Zoë Li")
    shows(page, "1.tif")
    enter(page, "")
    expect(page.locator("#note")).to_have_value("=1+1")

    page.keyboard.press("n")
    shows(page, "blank.tif")
    expect(page.locator("#confirm")).to_be_disabled()
    enter(page, "0")
    page.keyboard.press("Enter")
    shows(page, "cut.tif")
    expect(page.locator("#viewer .message")).to_contain_text("damaged")
    enter(page, "35")
    page.keyboard.press("l")
    expect(page.locator("td.of-slide")).to_have_text(["lost.tif", "sizeless.tif"])
    page.click("text=Disagree with the model: 2")
    expect(page.locator("td.of-verdict")).to_have_text(
        [re.compile(r"4\+3.*note, 1 region"), re.compile("missed cancer")]
    )

    page.click("#open-export")
    earlier = set(downloads.iterdir())
    page.click("#download")
    expect(page.locator("#export-outcome")).to_contain_text("3 rows")
    wait_for(server, lambda: downloaded(downloads, earlier).count(b"\n") == 4)
    (table := tmp_path / "downloaded.csv").write_bytes(downloaded(downloads, earlier))
    first, *others = rows_of(table.read_text("utf-8"))
    assert [first[name] for name in ("grade", "reviewed_by", "verdict", "note")] == [
        "4+3",
        "Dr. Zoë Li",
        "corrected",
        "'=1+1",
    ]
    assert [row["grade"] for row in others] == ["benign", "3+5"]
    (region,) = read_regions(results / first["annotation"])
    assert region.name == "GP4" and region.box.bounds == pytest.approx((200, 100, 330, 220), abs=1)
    assert run("evaluate", results, "--reference", table, "--json", tmp_path / "e.json").exit_code == 0
    assert json.loads((tmp_path / "e.json").read_text())["count"] == 1


def test_a_second_tab_and_a_second_reader(page, link, results):
    sign_in(page, "Ana", link)
    page.click(f"td.of-slide a:text-is({json.dumps(HOSTILE, ensure_ascii=False)})")
    shows(page, HOSTILE)
    (other := page.context.new_page()).goto(page.url)
    shows(other, HOSTILE)
    enter(other, "44e<b>")
    enter(page, "0", "unsaved")
    enter(page, "eok", "unsaved")
    expect(page.locator("#conflict")).to_contain_text("4+4, “<b>”")
    assert stored(results) == {(HOSTILE, "Ana"): ("4+4", "<b>")}
    page.click("#take-stored")
    enter(page, "")
    assert stored(results) == {(HOSTILE, "Ana"): ("4+4", "<b>\nok")}

    other.goto(link)
    sign_in(other, "Ben")
    shows(other, HOSTILE)
    expect(other.locator("#other-verdicts")).to_contain_text("Ana: 4+4")
    # Ana's tab still shows her name, but the browser's cookie is Ben's.
    page.keyboard.type("55")
    expect(page.locator("#sign-in")).to_be_visible()
    enter(other, "c")
    assert stored(results) == {(HOSTILE, "Ana"): ("4+4", "<b>\nok"), (HOSTILE, "Ben"): ("3+3", "")}
    page.close()
    other.keyboard.press("l")
    expect(other.locator("#progress-text")).to_contain_text("Readers disagree: 1")
    other.click("#sign-out")
    expect(other.locator("#needs-link")).to_be_visible()
    # What she entered has outlived her tab.
    sign_in(other, "Ana", link)
    expect(other.locator("td.of-verdict b")).to_have_text("5+5")


def test_keys_clicks_undo_and_a_lost_answer(page, link, results):
    sign_in(page, "Ana", link)
    page.click("#continue")
    shows(page, "0.tif")
    page.keyboard.down("3")
    page.keyboard.down("3")
    page.keyboard.up("3")
    enter(page, ["Escape"], "none")
    page.uncheck("[data-layer=GP4]")
    enter(page, "0r5")
    page.locator("#viewer canvas").click()
    expect(page.locator("#verdict-remark")).to_contain_text("Benign, but with tumor outlined")
    page.select_option("#regions select", "non-tumor")
    expect(page.locator("#verdict-remark")).to_contain_text("You corrected 3+3 to benign")
    page.fill("#note", "words")
    page.click("#withdraw")
    enter(page, "", "none")
    enter(page, "z")
    expect(page.locator("#note")).to_have_value("words")

    page.route("**/verdict", lambda route: (route.fetch(), route.abort()), times=1)
    page.keyboard.press("u")
    page.keyboard.press("c")
    enter(page, "")
    assert stored(results) == {("0.tif", "Ana"): ("3+3", "words")}
    page.reload()
    shows(page, "0.tif")
    expect(page.locator("#regions select")).to_have_value("non-tumor")
    expect(page.locator("[data-layer=GP4]")).not_to_be_checked()
    for width in (640, 1280, 1920):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for part in ("#confirm", "#scores", "#next-slide", "#viewer canvas"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
        page.click("#to-list")
        expect(page.locator("td.of-verdict b")).to_have_text("3+3")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.go_back()
        shows(page, "0.tif")
