"""The case's page in a browser, for drawn heatmaps."""

import re
from pathlib import Path

import numpy as np
import pytest

from gleason_jax.reports.cohort import write_report
from gleason_jax.results.report_pages import case_page
from gleason_jax.slides.requests import SlideRequest
from tests.heatmaps import heatmap_of
from tests.judging.drawn import FAILED, stored
from tests.test_cores import BY_RULE, core, heatmap

MARKUP = '</style><b>"x"'


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    benign, stray = heatmap(core()), np.zeros((6, 60), int)
    stray[2, 30] = 2
    drawn = {
        "twelve": [heatmap(core(tumor=[(0, 2, 2)])), heatmap(core(tumor=[(0, 8, 1)])), *[benign] * 10],
        MARKUP: [benign, heatmap_of(stray)],
        "unfinished": [benign, FAILED],
    }
    listed = [(case, str(number), one) for case, some in drawn.items() for number, one in enumerate(some, start=1)]
    requests = [
        SlideRequest(Path(f"{row}.svs"), case=case, other_columns=(("Core", number), ("note", MARKUP)))
        for row, (case, number, _) in enumerate(listed)
    ]
    folder = stored(tmp_path_factory.mktemp("cases"), zip(requests, [one for *_, one in listed], strict=True))
    return write_report(folder, BY_RULE, close_ups=0).index.parent


def test_a_case_of_twelve_cores_prints_on_two_sheets(report, page):
    page.goto((report / case_page("twelve")).as_uri())
    figures = page.locator("#summary dd:first-of-type").all_inner_texts()
    assert figures[:3] == ["4+4, Grade Group 4", "3+4, Grade Group 2", "2 of 12"]
    assert float(figures[3].rstrip("%")) == pytest.approx(80, abs=3)
    first, _, third, *_ = (row.locator("td").all_inner_texts() for row in page.locator("#cores tbody tr").all())
    assert first[:5] == ["0.svs", "1", "4+4, GG4", "100%", "0%"] and first[6].startswith("2.")
    assert third[2:5] == ["non-tumor", "", ""] and third[6:] == [""] * 3
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 2
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 900})
    assert page.evaluate("document.documentElement.scrollWidth") == 680 and not page.is_visible("nav")


def test_a_non_tumor_case_shows_no_score_and_points_to_its_suspicious_cells(report, page):
    page.goto((report / case_page(MARKUP)).as_uri())
    assert page.inner_text("h1") == f"Case {MARKUP}" and f"note: {MARKUP}" in page.inner_text("main")
    assert page.locator("#summary dt").all_inner_texts() == ["Result", "Positive cores"]
    assert "13.svs" in page.inner_text("#suspicious")
    assert page.locator(".suspicious").evaluate("path => [path.getBBox().x, path.getBBox().y]") == [30, 2]
    with page.expect_navigation():
        page.get_by_role("link", name="13.svs").click()
    assert page.locator("#score, #tumor").count() == 0
    page.keyboard.press("t")
    assert page.inner_text(".pointed") == "Suspicious region 1 of 1. Cells: 1 GP4."
    assert page.evaluate("[30.5, 31.5].map(x => viewer.cellAt(256 * x, 640).isSuspicious)") == [True, False]
    page.click("#flags button:text('x 7808, y 640')")
    x, y, width, height = page.evaluate("viewer.view")
    assert (x + width / 2, y + height / 2) == pytest.approx((7808, 640)) and height < 7 * 256


def test_a_case_with_a_failed_slide_has_no_grade(report, page):
    page.goto((report / case_page("unfinished")).as_uri())
    assert page.inner_text(".headline") == "incomplete: no grade" and "It is damaged." in page.inner_text("#cores")
