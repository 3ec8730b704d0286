"""One reader at work on the page."""

import pytest

from gleason_jax.assistant.server import create_app
from tests.assistant.readers import new_case, picture
from tests.assistant.tabs import SECRET, file_named

expect = pytest.importorskip("playwright.sync_api").expect

HAS_TINT = "(canvas) => canvas.getContext('2d').getImageData(0, 0, 3, 3).data.some((value, at) => at % 4 == 3 && value)"


class TestWithTheStarter:
    @pytest.fixture
    def app(self, starter, database):
        return create_app(starter, database)

    def test_a_small_patch_stays_large_lies_wholly_under_its_map_and_enlarges(self, open_tab, ann, starter):
        path = new_case(ann, "small", blind=True, patches=0)
        ann.post(f"{path}/patches?mpp=0.5", content=picture(size=(300, 300))).raise_for_status()
        tab = open_tab(2)
        expect(tab["#notice"]).to_have_text(starter.model.settings.notice)
        expect(tab[".scale-bar"]).to_have_text("50 µm")
        before = tab[".patch > .picture"].bounding_box()["width"]
        tab["#skip"].click()
        expect(tab[".map-choices button"]).to_have_count(4)
        call = ann.get(path).json()["prediction"]["call"]
        tab[f".map-choices [value={call}]"].click()
        image, tint = (tab[f".patch > .picture {layer}"] for layer in ("img", "canvas"))
        assert tint.bounding_box() == image.bounding_box() and tint.evaluate(HAS_TINT)
        assert image.bounding_box()["width"] == before > 400
        assert tab[".scale-bar span"].bounding_box()["width"] == pytest.approx(before / 3, abs=1)
        for width in (640, 1920, 1280):
            tab.page.set_viewport_size({"width": width, "height": 720})
            assert tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        image.click()
        expect(tab["#enlarged .scale-bar"]).to_have_text("50 µm")
        fitted = tab[".frame canvas"].bounding_box()["width"]
        tab["#enlarged input"].fill("4")
        assert tab[".frame canvas"].bounding_box()["width"] == pytest.approx(4 * fitted, abs=2) and fitted > before
        expect(tab["#enlarged .scale-bar span"]).to_be_in_viewport()
        tab.page.keyboard.press("Escape")
        expect(tab["#enlarged"]).to_be_hidden()


def test_waiting_patches_outlast_the_page_and_hold_back_the_conclusion(tab):
    tab.write()
    tab["#save"].click()
    expect(tab["#saved"]).to_contain_text("Saved")
    tab.page.route("**/patches?*", lambda route: route.abort(), times=1)
    tab["#files"].set_input_files([file_named("new.png", picture(5)), file_named("twin.png", picture())])
    expect(tab["#uploads"]).to_contain_text("in the case already")
    expect(tab["#save"]).to_be_disabled()
    tab.page.get_by_role("button", name="Try again").click()
    expect(tab["#uploads b"]).to_have_text(["twin.png"])
    tab.page.reload()
    expect(tab["#waiting b"]).to_have_text("new.png")
    assert tab["#save"].is_disabled() and "patches that wait" in tab["#obstacle"].inner_text() and not tab.questions
    for typed, answer in (("40x", "must be a number"), ("40", "must be 0.05 to 20 µm per pixel")):
        tab["#waiting input"].fill(typed)
        tab.page.keyboard.press("Enter")
        expect(tab["#waiting [role=alert]"]).to_contain_text(answer)
    tab["#waiting input"].fill("0,75 µm")
    tab.page.keyboard.press("Enter")
    expect(tab[".patch"].last).to_contain_text("new.png, 0.75 µm per pixel")
    expect(tab["#save"]).to_be_enabled()
    tab.page.get_by_text("Correct the pixel size").last.click()
    tab.page.keyboard.type("1\n")
    expect(tab[".patch"].last).to_contain_text("new.png, 1 µm per pixel")


def test_agreement_follows_the_diagnosis_and_the_conclusion_outlasts_the_last_patch(tab, ann):
    call = ann.get("/api/cases/1").json()["prediction"]["call"]
    (other,) = {"HCC", "CC"} - {call}
    for clicked, expected in (("Yes", ["Yes", call]), ("No", ["No"]), (call, ["Yes", call]), (other, ["No", other])):
        tab[f"#feedback [value={clicked}]"].check()
        assert tab["#feedback :checked"].evaluate_all("(all) => all.map(({ value }) => value)") == expected
    tab["#feedback textarea"].fill("kept")
    tab["#save"].click()
    expect(tab["#saved"]).to_contain_text("Saved")
    tab.accepts = True
    tab.page.get_by_text("Remove").click()
    expect(tab["#saved"]).to_contain_text(f"The model's call was {call} then")
    assert tab["#feedback textarea"].is_visible() and tab["#feedback textarea"].input_value() == "kept"


def test_a_chosen_first_diagnosis_is_not_dropped_without_a_question(open_tab, ann):
    path = new_case(ann, "blind", blind=True)
    (tab := open_tab(2))["#first [value=CC]"].check()
    for control, question in (
        ("#skip", "You chose CC"),
        ("#cases a >> nth=1", "not saved"),
        ("#sign-out", "not saved"),
    ):
        with tab.page.expect_event("dialog"):
            tab[control].click()
        assert question in tab.questions.pop()
    assert ann.get(path).json()["blind"]
    tab.accepts = True
    tab["#skip"].click()
    expect(tab["#verdict"]).to_be_visible()
    assert ann.get(path).json()["first_diagnosis"] is None


def test_a_double_click_or_a_second_enter_acts_once(tab, ann):
    changes = []
    tab.page.on("request", lambda request: request.method == "GET" or changes.append(request.method))
    release = tab.hold_back("**/api/cases", "POST")
    tab["#new-case [name=name]"].fill("twice")
    for _ in range(2):
        tab.page.keyboard.press("Enter")
    release()
    expect(tab["#case-name"]).to_have_text("twice")
    tab["#files"].set_input_files([file_named(f"{seed}.png", picture(seed)) for seed in range(2)])
    expect(tab["#waiting form"]).to_have_count(2)
    # A slow double click, whose second half finds the next row's button under the pointer.
    tab.page.get_by_text("Discard").first.click()
    expect(tab["#waiting b"]).to_have_text(["1.png"])
    tab.page.mouse.down(click_count=2)
    tab.page.mouse.up(click_count=2)
    tab["#waiting input"].fill("1")
    tab["#waiting .main"].dblclick()
    tab["#first [value=CC]"].check()
    tab["#save-first"].dblclick()
    expect(tab["#verdict"]).to_be_visible()
    assert changes == ["POST", "POST", "POST", "DELETE", "PATCH", "PUT"] and tab["#problem"].is_hidden()


def test_a_case_is_renamed_and_searched_for_and_the_reads_download(open_tab, ann):
    new_case(ann, "S-12 Müller", patches=0)
    (tab := open_tab(2))["#rename"].click()
    tab.page.keyboard.type("S-13 Müller\n")
    expect(tab["#cases a span:first-child"]).to_have_text(["S-13 Müller", SECRET])
    for typed, names in (("muller 13", ["S-13 Müller"]), ("PATIENT open", [SECRET]), ("s-12", [])):
        tab["#search"].fill(typed)
        expect(tab["#cases a span:first-child"]).to_have_text(names)
    assert tab["#none-found"].inner_text() == "No case matches."
    with tab.page.expect_download() as download:
        tab["#download"].click()
    assert download.value.path().read_bytes().startswith(b"\xef\xbb\xbfreader,")
