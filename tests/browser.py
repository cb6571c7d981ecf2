"""Headless Chromium, for the tests of pages. A test file imports both fixtures, and marks their users `slow`."""

import shutil
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import pytest

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@dataclass
class Visit:
    page: Any  # Playwright's
    requests: list[str] = field(default_factory=list)  # the addresses that it asked for, its own first
    problems: list[str] = field(default_factory=list)  # errors, breaches of its policy, and dialogs


@pytest.fixture(scope="module")
def chromium():
    """Playwright runs an event loop in this thread, so it ends with the module."""
    playwright = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, _NAMES)), None)
    if path is None:
        pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=path, args=_QUIET)
        yield browser
        browser.close()


@pytest.fixture
def visit(chromium):
    """Opens a file's path or a loopback address, with the options of Playwright's `new_page`. It reaches no other."""
    pages = []

    def visit(address, width=1100, height=800, **options):
        page = chromium.new_page(viewport={"width": width, "height": height}, **options)
        pages.append(page)
        seen = Visit(page)

        def on_request(route):
            seen.requests.append(route.request.url)
            if urlsplit(route.request.url).hostname in (None, "127.0.0.1", "localhost"):
                route.continue_()
            else:
                route.abort()

        def on_console(message):
            if message.type == "error":
                seen.problems.append(message.text)

        def on_dialog(dialog):
            seen.problems.append(f"dialog: {dialog.message}")
            dialog.dismiss()

        page.route("**/*", on_request)
        page.on("console", on_console)
        page.on("dialog", on_dialog)
        page.on("pageerror", lambda error: seen.problems.append(str(error)))
        page.goto(address if isinstance(address, str) else address.resolve().as_uri())
        return seen

    yield visit
    for page in pages:
        page.close()
