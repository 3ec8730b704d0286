"""The installed Chromium and Firefox, started so that they reach nothing but 127.0.0.1."""

import os
import shutil

import pytest

# Marks a test that takes `page` or `browser`. Any other runs in Chromium alone.
in_both_browsers = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)

PATIENCE_MS = 120_000
_PROGRAMS = {"chromium": ("chromium", "google-chrome"), "firefox": ("firefox-esr", "firefox")}
# Playwright's own profile already turns off updates, telemetry and safe browsing.
_FIREFOX_PREFERENCES = {
    "network.captive-portal-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    # Spare processes cost seconds to start.
    "dom.ipc.processPrelaunch.enabled": False,
}


def start_browser(playwright, name, downloads=None):
    """Skips the test if the browser is not installed. What it downloads lands in the folder `downloads`."""
    if not (program := os.environ.get(name.upper()) or next(filter(None, map(shutil.which, _PROGRAMS[name])), None)):
        pytest.skip(f"there is no {name} on the PATH; set {name.upper()}")
    if name == "chromium":
        offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        return playwright.chromium.launch(executable_path=program, args=offline, downloads_path=downloads)
    # This channel drives a stock Firefox, by WebDriver BiDi. Without the variable it ignores the settings' server.
    return playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=program,
        downloads_path=downloads,
        firefox_user_prefs=_FIREFOX_PREFERENCES,
        env=os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},
    )
