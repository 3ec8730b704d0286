"""The cohort's page in a browser."""

from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from gleason_jax.common.vocabulary import GRADES
from gleason_jax.reports.cohort import write_assets, write_index, write_report
from gleason_jax.reports.slide_page import ShownSlide
from gleason_jax.slides.requests import SlideRequest
from tests.heatmaps import core, heatmap_of
from tests.judging.drawn import BY_RULE, FAILED, stored
from tests.test_cores import slide

LONG = "0123456789abcdef" * 2
NAMES = "#slides tbody .of-slide"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    tumor = heatmap_of(core((2, slice(2), slice(3)), length=8))
    failed = replace(FAILED, message=f"The file /{LONG}/{LONG} is damaged.")
    slides = {"a": ("P1", tumor), "b": ("P10", tumor), "c": ("p1", failed), LONG: (LONG, tumor)}
    requests = [(SlideRequest(Path(f"{name}.svs"), case=case), one) for name, (case, one) in slides.items()]
    return write_report(stored(tmp_path_factory.mktemp("list"), requests), BY_RULE, 0).index.as_uri()


def test_grades_flags_and_causes_are_in_view_at_every_width(index, page):
    page.goto(index)
    for width in (400, 640, 900, 1280, 1920):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        for shown in page.locator("#slides :is(.grade, .flag), #slides :text('is damaged')").all():
            assert 0 < (box := shown.bounding_box())["x"] < box["x"] + box["width"] < width
    assert page.locator("#slides .flag").count() == 6 and page.is_visible("th.of-gp5")


def test_a_case_lists_its_own_slides_and_every_way_back_keeps_the_list(index, page):
    page.goto(f"{index}#case=P")
    expect(page.locator(NAMES)).to_have_text(["a.svs", "b.svs", "c.svs"])
    page.click("#tally [value='GG4-5']")
    for _ in range(2):
        page.click("th [value=slide]")
    for way in (["a.svs"], ["a.svs", "P1"], ["P10", "b.svs"]):
        for name in (*way, "All slides"):
            with page.expect_navigation():
                page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator(NAMES)).to_have_text(["b.svs", "a.svs"])
    page.get_by_role("link", name="P1", exact=True).click()
    page.get_by_role("link", name="This case in the list").click()
    expect(page.locator(NAMES)).to_have_text(["a.svs", "c.svs"])


def test_ten_thousand_rows_are_sorted_filtered_and_paged(tmp_path, page):
    one = replace(slide(heatmap_of(core(length=8)), case=""), pieces=())

    def shown(n):
        lead = {"GG1": (n * 7919 % 10_000) / 10_000, "GG2": 0} if n else {}
        grading = replace(one.grading, grade=GRADES[n % 5], probabilities=lead)
        flags = {"blur": "It is."} if n % 1000 == 3 else {}
        return ShownSlide(replace(one, slide=f"in/{n}.svs", grading=grading, flags=flags))

    write_assets(tmp_path / "report")
    page.goto(write_index(tmp_path, list(map(shown, range(10_000)))).as_uri())
    names = page.locator(NAMES)
    page.click("#next")
    assert names.count() == 100 and page.inner_text("#shown") == "101 to 200 of 10,000"
    page.click("#doubtful")
    assert names.first.inner_text() == f"{pow(7919, -1, 10_000)}.svs"
    page.select_option("#flag", "blur")
    for _ in range(2):
        page.click("th [value=slide]")
    page.reload()
    assert names.all_inner_texts() == [f"{n}.svs" for n in range(9003, 0, -1000)]
    assert page.locator("#tally b").all_inner_texts() == ["0", "0", "0", "10", "0"]
