import functools
import os
import site
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests import drawing
from tests.browsers import PATIENCE_MS, start_browser

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

DATA = Path(os.environ.get("GLEASON_JAX_DATA", Path(__file__).parents[2] / "shared" / "data"))
# They go first, so that no worker is left with one while the others have finished.
SLOWEST_FILES = ("test_training_runs.py", "test_search_runs.py", "test_training_on_grades.py", "test_taught_runs.py")


def pytest_configure(config):
    """Gives the run a home folder of its own, in which its workers and subprocesses share compiled code."""
    # A worker inherits all this.
    if hasattr(config, "workerinput"):
        return
    home = tempfile.TemporaryDirectory(prefix="home-", ignore_cleanup_errors=True)
    config.add_cleanup(home.cleanup)
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "JAX_COMPILATION_CACHE_DIR", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=home.name, XDG_CACHE_HOME=f"{home.name}/.cache")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in SLOWEST_FILES)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """With `-n`, workers take whole files in order, because a file's tests share fixtures and compiled steps."""
    from xdist.scheduler import LoadFileScheduling

    config.option.loadscopereorder = False
    return LoadFileScheduling(config, log)


@pytest.fixture(scope="session")
def data():
    if not (DATA / "biopsy").is_dir():
        pytest.skip("real data is not here; set GLEASON_JAX_DATA")
    return DATA


@pytest.fixture(scope="session")
def biopsy(data):
    return data / "biopsy" / "006f6aa35a78965c92fffd1fbd53a058.tiff"


@pytest.fixture
def slide(tmp_path):
    return drawing.write_slide(tmp_path / "slide.tiff", drawing.biopsy())


@pytest.fixture
def launch():
    with ExitStack() as stack:

        def start(*words, **environment):
            command = [sys.executable, "-m", "gleason_jax", *map(str, words)]
            process = stack.enter_context(subprocess.Popen(command, env=os.environ | environment))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    """Where the browsers save files. In Firefox, Playwright reports no download that a script has started."""
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="session")
def browser_named(downloads):
    """Each browser is started once, when it is first asked for."""
    sync_api = pytest.importorskip("playwright.sync_api")
    sync_api.expect.set_options(timeout=PATIENCE_MS)
    with sync_api.sync_playwright() as playwright:
        yield functools.cache(functools.partial(start_browser, playwright, downloads=downloads))


@pytest.fixture
def browser(request, browser_named):
    return browser_named(getattr(request, "param", "chromium"))


@pytest.fixture
def open_page(browser):
    """Opens a page in a browser profile of its own, with the options of Playwright's `new_context`.

    It fails the test on a script error, an alert, a file that does not load, or a request to another host. So do
    further tabs, from `page.context.new_page()`. A test's own TLS certificate is accepted.
    """
    local, faults = ("file:", "data:", "blob:", "http://127.0.0.1:", "https://127.0.0.1:"), []

    def on_failure(request):
        # Leaving a page aborts what it was still loading.
        if request.url.startswith("file:") and "ABORTED" not in request.failure:
            faults.append(request)

    def open_one(**options):
        defaults = {"viewport": {"width": 1360, "height": 900}, "ignore_https_errors": True}
        context = stack.enter_context(browser.new_context(**defaults | options))
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("dialog", lambda dialog: (dialog.type == "alert" and faults.append(dialog), dialog.accept()))
        context.on("requestfailed", on_failure)
        context.on("request", lambda request: request.url.startswith(local) or faults.append(request))
        return context.new_page()

    with ExitStack() as stack:
        yield open_one
    assert not faults


@pytest.fixture
def page(open_page):
    return open_page()
