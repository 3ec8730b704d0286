"""Users who share a browser, tabs that fall behind, and answers that come late."""

import time

import pytest

from tests.assistant.readers import PASSWORD, new_case, picture
from tests.assistant.tabs import DRAFT, SECRET, Tab, file_named

expect = pytest.importorskip("playwright.sync_api").expect

FEEDBACK = {"diagnosis": "HCC", "comment": "newer"}


@pytest.fixture
def bob(client_of):
    new_case(client := client_of("Bob"), "Bob's patient", patches=0)
    return client


def end_sessions(database):
    with database.transaction() as connection:
        connection.execute("UPDATE sessions SET expires = ?", (time.time() - 1,))


def test_the_next_user_gets_nothing_of_a_session_that_ended_with_a_draft(tab, bob, database):
    tab.write()
    tab.add_waiting_patch()
    tab["#new-case [name=name]"].fill("Ann's next")
    end_sessions(database)
    tab["#waiting .main"].click()
    tab.assert_locked()
    tab.sign_in("Bob")
    expect(tab["#cases a"]).to_have_text(["Bob's patientopen"])
    tab.assert_nothing_of_anns()
    assert not tab.questions and "#" not in tab.page.url


def test_an_idle_page_locks_itself_and_gives_its_user_the_draft_back(tab, database):
    tab.write()
    tab.add_waiting_patch()
    tab.page.get_by_text("Enlarge").click()
    end_sessions(database)
    tab.page.clock.fast_forward("01:00")
    tab.assert_locked()
    tab.sign_in("Ann")
    expect(tab["#feedback textarea"]).to_have_value(DRAFT)
    expect(tab["#waiting form"]).to_have_count(1)
    tab.page.context.set_offline(True)
    tab.page.clock.fast_forward("08:01:00")
    tab.assert_locked()


def test_signing_out_clears_every_tab_and_none_becomes_the_next_users(open_tab, bob):
    first, second = open_tab(), open_tab()
    first.page.clock.pause_at(time.time() + 10)
    first["#sign-out"].click()
    first.assert_locked()
    second.assert_locked()
    first.sign_in("Bob")
    second.page.evaluate("dispatchEvent(new Event('focus'))")
    second.assert_locked()
    first.page.go_back()
    first.assert_nothing_of_anns()


@pytest.mark.parametrize("control", ["#new-case button", "#download", "#sign-out"])
def test_a_tab_that_missed_the_change_of_user_cannot_act_as_the_new_one(tab, bob, address, control):
    downloads, browser = [], tab.page.context.request
    tab.page.on("download", lambda download: downloads.append(download))
    tab["#new-case [name=name]"].fill("Ann's next")
    tab.page.clock.pause_at(time.time() + 10)
    browser.post(f"{address}/api/session", data={"name": "Bob", "password": PASSWORD})
    tab[control].click()
    tab.assert_locked()
    assert [case["name"] for case in browser.get(f"{address}/api/cases").json()] == ["Bob's patient"] and not downloads


def test_an_answer_in_flight_does_not_reach_the_next_user(tab, bob):
    tab.add_waiting_patch()
    release = tab.hold_back("**/patches/2", "PATCH")
    tab["#waiting .main"].click()
    release.wait()
    tab.accepts = True
    tab["#sign-out"].click()
    tab.sign_in("Bob")
    tab.page.evaluate("location.hash = 1")
    expect(tab["#problem"]).to_contain_text("no such case")
    release()
    tab.assert_nothing_of_anns()


def test_a_late_answer_about_the_session_does_not_unlock_a_page(tab):
    tab.write()
    release = tab.hold_back("**/api/session")
    tab.page.evaluate("dispatchEvent(new Event('focus'))")
    release.wait()
    other = Tab(tab.page.context, tab.page.url)
    other.accepts = True
    other["#sign-out"].click()
    tab.assert_locked()
    release()
    tab.assert_locked()


def test_a_page_is_emptied_before_the_browser_keeps_it_for_the_back_button(tab, database):
    # A driven browser keeps no such pages, so the test sends the events of one that does.
    send = "(kind) => dispatchEvent(new PageTransitionEvent(kind, { persisted: true }))"
    tab.page.evaluate(send, "pagehide")
    tab.assert_nothing_of_anns()
    tab.page.evaluate(send, "pageshow")
    expect(tab["#case-name"]).to_have_text(SECRET)
    tab.page.evaluate(send, "pagehide")
    end_sessions(database)
    with tab.page.expect_response("**/api/session"):
        tab.page.evaluate(send, "pageshow")
    tab.assert_locked()


def test_sign_out_asks_about_unsaved_work_while_it_can_still_be_saved(open_tab, ann):
    first, second = open_tab(), open_tab()
    first.write()
    for tab, question in ((first, "work that is not saved"), (second, "in another tab")):
        with tab.page.expect_event("dialog"):
            tab["#sign-out"].click()
        assert question in tab.questions.pop()
    first["#feedback button"].click()
    expect(first["#saved"]).to_contain_text("Saved")
    assert ann.get("/api/cases/1").json()["feedback"]["comment"] == DRAFT
    second.page.route("**/api/session", lambda route: route.abort())
    second["#sign-out"].click()
    expect(second["#problem"]).to_contain_text("still signed in")
    assert not second.questions


def test_a_file_on_its_way_is_unsaved_work_and_its_name_does_not_reach_the_next_user(tab, bob):
    release = tab.hold_back("**/patches?*")
    tab["#files"].set_input_files(file_named("Ann's slide.png", picture(5)))
    release.wait()
    with tab.page.expect_event("dialog"):
        tab.page.evaluate("location.hash = ''")
    tab.page.wait_for_url("**/#1")
    tab.accepts = True
    tab["#sign-out"].click()
    tab.sign_in("Bob")
    release()
    tab.assert_nothing_of_anns()


@pytest.mark.parametrize(("choice", "kept"), [("#keep-mine", DRAFT), ("#take-saved", "newer")])
def test_an_older_tab_overwrites_a_newer_comment_only_when_told_to(tab, ann, choice, kept):
    tab.write()
    ann.put("/api/cases/1/feedback", json=FEEDBACK)
    tab["#feedback button"].click()
    expect(tab["#other-conclusion"]).to_contain_text("newer")
    expect(tab["#feedback textarea"]).to_have_value(DRAFT)
    assert ann.get("/api/cases/1").json()["feedback"]["comment"] == "newer"
    tab[choice].click()
    expect(tab["#saved"]).to_contain_text("Saved")
    assert ann.get("/api/cases/1").json()["feedback"]["comment"] == tab["#feedback textarea"].input_value() == kept


def test_an_upload_brings_a_newer_comment_into_a_form_that_was_not_edited(tab, ann):
    ann.put("/api/cases/1/feedback", json=FEEDBACK)
    tab.add_waiting_patch()
    tab["#waiting .main"].click()
    expect(tab["#feedback textarea"]).to_have_value("newer")


def test_only_probabilities_that_the_tab_showed_are_recorded(tab, ann):
    tab.write()
    ann.post("/api/cases/1/patches?mpp=1", content=picture(2, grain=3))
    tab["#feedback button"].click()
    expect(tab["#problem"]).to_contain_text("patches have changed")
    assert tab[".patch"].count() == 2 and ann.get("/api/cases/1").json()["feedback"] is None
    tab.write()
    tab["#feedback button"].click()
    expect(tab["#saved"]).to_contain_text("Saved")


def test_text_typed_during_a_save_stays_and_is_not_called_saved(tab, ann):
    tab.write("first")
    release = tab.hold_back("**/feedback")
    tab["#feedback button"].click()
    tab["#feedback textarea"].fill("first, and more")
    release()
    expect(tab["#cases"]).to_contain_text("CC")
    assert tab["#saved"].inner_text() == "Not saved yet."
    tab["#feedback button"].click()
    expect(tab["#saved"]).to_contain_text("Saved")
    assert ann.get("/api/cases/1").json()["feedback"]["comment"] == "first, and more"


def test_a_save_that_ends_after_the_reader_has_moved_on_leaves_the_next_case_alone(tab, ann):
    second = new_case(ann, "second").rpartition("/")[2]
    tab.write("first")
    release, tab.accepts = tab.hold_back("**/feedback"), True
    tab["#feedback button"].click()
    tab.page.evaluate(f"location.hash = {second}")
    expect(tab["#case-name"]).to_have_text("second")
    tab.write("other")
    release()
    tab.questions.clear()
    tab["#sign-out"].click()
    tab.assert_locked()
    assert tab.questions == ["You have work that is not saved. Sign out all the same?"]
