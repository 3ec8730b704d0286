"""A browser's tab on the assistant's page."""

import time

from tests.assistant.readers import PASSWORD, picture
from tests.browsers import PATIENCE_MS

SECRET, DRAFT = "Ann's patient", "Ann's draft"
EVERYTHING = """() => [document.documentElement.outerHTML, location.href,
  ...[...document.querySelectorAll("input, textarea")].map((field) => field.value)].join()"""


def file_named(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


class Tab:
    def __init__(self, context, address):
        self.page, self.questions, self.accepts = context.new_page(), [], False
        self.page.on("dialog", self._answer)
        self.page.goto(address)

    def _answer(self, dialog):
        self.questions.append(dialog.message)
        dialog.accept() if self.accepts else dialog.dismiss()

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def sign_in(self, name):
        self["#sign-in [name=name]"].fill(name)
        self["#sign-in [name=password]"].fill(PASSWORD)
        self["#sign-in button"].click()
        self["#user"].get_by_text(name, exact=True).wait_for()

    def write(self, comment=DRAFT):
        self["#feedback [value=CC]"].check()
        self["#feedback textarea"].fill(comment)

    def add_waiting_patch(self):
        self["#files"].set_input_files(file_named("Ann's slide.png", picture(5)))
        self["#waiting input"].fill("1")

    def hold_back(self, url, method=None):
        """The server gets the next such request at once. The page gets its answer when the result is called."""
        taken, held = [], []

        def hold(route):
            is_wanted = not taken and method in (None, route.request.method)
            if not is_wanted:
                return route.fallback()
            taken.append(route)
            held.append((route, route.fetch()))

        self.page.route(url, hold)

        def wait():
            deadline = time.monotonic() + PATIENCE_MS / 1000
            while not held:
                assert time.monotonic() < deadline
                self.page.wait_for_timeout(10)

        def release():
            wait()
            with self.page.expect_event("requestfinished"):
                held[0][0].fulfill(response=held[0][1])
            # One more round trip, by which time the page has dealt with the answer.
            self.page.evaluate("fetch('/api/session').then((answer) => answer.text())")

        release.wait = wait
        return release

    def assert_nothing_of_anns(self):
        everything = self.page.evaluate(EVERYTHING)
        assert "Ann" not in everything and "/patches/" not in everything and "blob:" not in everything

    def assert_locked(self):
        self["#sign-in"].wait_for()
        self.assert_nothing_of_anns()
