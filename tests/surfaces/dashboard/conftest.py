import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.surfaces.dashboard.support import open_page, sign_in

BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


def pytest_itemcollected(item):
    if "browser" in item.fixturenames:
        item.add_marker(pytest.mark.browser)


@pytest.fixture(scope="module")
def browser():
    if not (executable := next(filter(None, map(shutil.which, BROWSERS)), None)):
        assert not os.environ.get("REQUIRE_BROWSER"), "Chromium is required, and not installed"
        pytest.skip("Chromium is not installed")
    options = ["--disable-gpu", "--disable-software-rasterizer", "--renderer-process-limit=1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=options)


@pytest.fixture(scope="module")
def tab(server, browser):
    return sign_in(open_page(browser, server.url))


@pytest.fixture
def page(tab):
    """The module's tab. A script error or a policy violation fails the test."""
    tab.confirmations.clear()
    yield tab
    script_errors, tab.script_errors = tab.script_errors, []
    assert script_errors == []
