"""Timing pages in Chromium."""

import shutil
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, sync_playwright


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def time_list(page: Page, address: str) -> dict[str, float]:
    """From asking for a list of slides to the first frame with its rows, sorted by name, which is the slowest order."""
    seconds = []
    for _ in range(3):
        page.goto("about:blank")
        started = time.perf_counter()
        page.goto(f"{address}#sort=slide")
        page.wait_for_selector("#slides:has(th[aria-sort]) td")
        page.evaluate("new Promise(requestAnimationFrame)")
        seconds.append(time.perf_counter() - started)
    return spread(seconds)


def spread(seconds: Sequence[float]) -> dict[str, float]:
    return {"count": len(seconds), "median": statistics.median(seconds), "most": max(seconds)} if seconds else {}
