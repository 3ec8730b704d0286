"""The slide viewer in a browser."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from gleason_jax.reports.cohort import write_report
from gleason_jax.reports.shared_script import shared_script
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.web.styles import STYLE_SHEET
from tests import drawing
from tests.browsers import in_both_browsers
from tests.heatmaps import GLASS, heatmap_of
from tests.judging.drawn import BY_RULE, stored

# The slide's pixels are 0.5 µm wide and 1 µm high. A dark square fills the cell in row 2 and column 3.
PITCH = np.array([256, 128])
CLASSES = np.full((6, 9), GLASS)
CLASSES[1:4, 2:7] = [[0, 0, 0, 0, 2], [1, 0, 0, 0, 2], [1, 0, 0, 0, 0]]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder, pixels = tmp_path_factory.mktemp("viewer"), drawing.biopsy()
    pixels[256:384, 384:512] = 15
    heatmap = replace(heatmap_of(CLASSES), pitch_px=tuple(PITCH.tolist()))
    heatmap.probabilities[2, 2] = 0.004, 0.37, 0.62, 0.006
    paths = [drawing.write_slide(folder / f"{name}.tif", pixels.repeat(2, 1), (0.5, 1)) for name in "ab"]
    return write_report(stored(folder / "out", [(SlideRequest(path), heatmap) for path in paths]), BY_RULE, 0).index


def sharp(page):
    page.wait_for_selector("canvas[data-sharp=true]")
    return page


def opened(page, report):
    page.goto(next(report.parent.glob("slides/a-*.html")).as_uri())
    return sharp(page)


def on_screen(page, column, row):
    return np.array(sharp(page).evaluate("at => viewer.toClient(...at)", (PITCH * (column, row)).tolist()))


def on_slide(page, point):
    return np.array(sharp(page).evaluate("at => viewer.toSlide(...at)", list(point)))


def colors(page, *places):
    points = np.array([on_screen(page, *place) for place in places]) * page.evaluate("devicePixelRatio")
    pixels = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)
    return pixels[tuple(points.astype(int).T[::-1])]


def width(page):
    return sharp(page).evaluate("viewer.view[2]")


@in_both_browsers
def test_tissue_and_heatmap_line_up_settings_go_along_and_exports_download(report, page):
    page.goto(report.as_uri())
    page.get_by_role("link", name="a.tif").click()
    places = (3.05, 2.05), (3.95, 2.95), (4.05, 2.5), (6.5, 1.5), (2.5, 3.5)
    corner, other_corner, beside, gp4, gp3 = colors(sharp(page), *places)
    assert max(*corner, *other_corner) < 40 < beside.min()
    assert np.ptp(on_screen(page, 4, 3) - on_screen(page, 3, 2)) < 1e-6
    page.uncheck("[data-layer=GP4]")
    page.fill(".opacity", "80")
    *_, bare_gp4, stronger_gp3 = colors(page, *places)
    assert bare_gp4[0] > gp4[0] + 30 and stronger_gp3[2] < gp3[2] - 15
    page.keyboard.press("h")
    assert colors(page, places[-1])[0, 2] > gp3[2] + 15

    page.get_by_role("link", name="All slides").click()
    page.get_by_role("link", name="b.tif").click()
    expect(page.locator(".opacity")).to_have_value("80")
    assert not page.is_checked("[data-layer=GP4]")
    with page.expect_download() as download:
        page.get_by_role("link", name="GeoJSON").click()
    export = report.parents[1] / "qupath" / download.value.suggested_filename
    assert download.value.path().read_bytes() == export.read_bytes() and export.name.startswith("b-")


def test_mouse_trackpad_and_keys(report, page):
    page.mouse.move(*(point := on_screen(opened(page, report), 2.5, 2.5).round()))
    expect(page.locator(".pointed")).to_have_text(
        "Called GP3: non-tumor <1%, GP3 37%, GP4 62%, GP5 <1%. "
        "GP4 is likelier, but GP4 wins only with over 65% of GP3 and GP4 together."
    )
    whole, under = width(page), on_slide(page, point)
    page.mouse.wheel(0, -120)
    page.wait_for_function(f"viewer.view[2] < {whole}")
    assert width(page) == pytest.approx(whole / 1.4) and on_slide(page, point) == pytest.approx(under)
    page.mouse.down()
    page.mouse.move(*(point := point + np.array([70, 40])), steps=2)
    page.mouse.up()
    assert on_slide(page, point) == pytest.approx(under)

    def swipe(**deltas):
        page.dispatch_event("canvas", "wheel", {"clientX": point[0], "clientY": point[1], **deltas})

    swipe(deltaX=0, deltaY=9)
    swipe(deltaX=-20, deltaY=5)
    point += (20, -14)
    assert on_slide(page, point) == pytest.approx(under)
    swipe(deltaY=20, ctrlKey=True)
    assert width(page) == pytest.approx(whole / 1.4 * np.exp(0.2)) and on_slide(page, point) == pytest.approx(under)
    assert page.inner_text(".scale") == "100 µm"
    bar_px = page.locator(".scale").bounding_box()["width"]
    assert on_slide(page, (bar_px, 0))[0] - on_slide(page, (0, 0))[0] == pytest.approx(200, abs=1)

    page.keyboard.press("ArrowRight")
    assert on_slide(page, point)[0] > under[0]
    for key, text, middle in (("t", "1 of 2. Cells: 2 GP4", (6.5, 2)), ("Shift+T", "2 of 2. Cells: 2 GP3", (2.5, 3))):
        page.keyboard.press(key)
        x, y, across, down = sharp(page).evaluate("viewer.view")
        assert text in page.inner_text(".pointed") and (x + across / 2, y + down / 2) == pytest.approx(PITCH * middle)
    page.keyboard.press("f")
    assert width(page) == whole


def test_fingers_on_a_dense_screen_and_drawing(report, open_page):
    page = opened(open_page(has_touch=True, device_scale_factor=2, viewport={"width": 1000, "height": 700}), report)
    assert page.eval_on_selector("canvas", "canvas => canvas.width / canvas.clientWidth") == 2
    session = page.context.new_cdp_session(page)

    def touch(*steps):
        for kind, points in zip(["touchStart"] + ["touchMove"] * len(steps), steps, strict=False):
            fingers = [{"x": x, "y": y, "id": number} for number, (x, y) in enumerate(points)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    touch([on_screen(page, 6.5, 1.5).tolist()])
    expect(page.locator(".pointed")).to_contain_text("Called GP4")
    page.evaluate("window.drawn = []; viewer.addEventListener('drawn', event => drawn.push(event.detail.ring))")
    page.evaluate("viewer.drawing = true")
    whole, under = width(page), on_slide(page, (300, 400))
    touch([(260, 400), (340, 400)], [(250, 420), (370, 420)])
    page.wait_for_function(f"viewer.view[2] < {whole} / 1.49")
    assert width(page) == pytest.approx(whole / 1.5) and on_slide(page, (310, 420)) == pytest.approx(under)

    corners = [(200, 300), (300, 300), (300, 400)]
    page.mouse.move(*corners[0])
    page.mouse.down()
    for corner in corners[1:]:
        page.mouse.move(*corner)
    page.mouse.up()
    (ring,) = page.evaluate("drawn")
    np.testing.assert_allclose(ring, [on_slide(page, corner) for corner in corners])
    page.evaluate("ring => viewer.setRegions([{rings: [ring], color: '#ff0000', label: 'GP5'}])", ring)
    inside, outside = (on_slide(page, point).tolist() for point in ((280, 320), (220, 380)))
    assert page.evaluate("points => points.map(at => viewer.regionAt(...at)?.label)", [inside, outside]) == [
        "GP5",
        None,
    ]
    assert colors(page, on_slide(page, (250, 300)) / PITCH).tolist() == [[255, 0, 0]]


def test_a_huge_slide_loads_only_what_is_in_view_in_bounded_memory_and_owns_up_to_a_failed_tile(page):
    page.set_content('<div id="viewer"></div>')
    page.add_style_tag(path=STYLE_SHEET)
    page.add_script_tag(content=shared_script())
    page.evaluate("""() => {
        const dot = Object.assign(document.createElement("canvas"), { width: 1, height: 1 }).toDataURL();
        const steps = [...Array(9).keys()].map(level => [2 ** level, 2 ** level]);
        const url = (...place) => (String(place) === window.broken ? "data:," : `${dot}#${place}`);
        window.viewer = new SlideViewer(document.getElementById("viewer"));
        viewer.open({ mpp: [0.25, 0.25], tiles: { size_px: [100000, 100000], steps, tile_px: 512, url } });
        window.visit = (x) => new Promise((resolve) => {
            viewer.addEventListener("sharp", () => resolve(viewer.heldPictures), { once: true });
            viewer.view = [x, 50000, 4000, 1000];
        });
    }""")
    assert sharp(page).evaluate("viewer.heldPictures") == 4
    held = [page.evaluate("visit", x) for x in range(0, 96_000, 4000)]
    assert held[0] < 20 and held[-1] == held[-2] == 192
    page.evaluate("window.broken = '0,0,0'; viewer.view = [0, 0, 500, 500]")
    expect(page.locator(".failure")).to_be_visible()
    assert page.get_attribute("canvas", "data-sharp") == "false"
    page.evaluate("window.broken = ''")
    page.get_by_role("button", name="Try again").click()
    expect(sharp(page).locator(".failure")).to_be_hidden()
