"""Real browsers, and a page that must stay quiet and offline.

Every test runs in Chromium. In Firefox, those marked `firefox` run with the rest of the suite
and the others under `make stress`, except those marked `touch`: Playwright cannot touch there.
"""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from report.driving import Report

PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}
CHANNELS = {"firefox": "moz-firefox"}  # the stock Firefox, driven over WebDriver BiDi


def pytest_configure(config):
    config.addinivalue_line("markers", "firefox: `make test` runs it in Firefox too")
    config.addinivalue_line("markers", "touch: it needs a touch screen, so only Chromium runs it")


def pytest_generate_tests(metafunc):
    if "browser" in metafunc.fixturenames:
        marks = [] if metafunc.definition.get_closest_marker("firefox") else [pytest.mark.stress]
        browsers = ["chromium"]
        if not metafunc.definition.get_closest_marker("touch"):
            browsers.append(pytest.param("firefox", marks=marks))
        metafunc.parametrize("browser", browsers, indirect=True)


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="session")
def browser(request, downloads):
    name = request.param
    path = next(filter(None, map(shutil.which, PROGRAMS[name])), None)
    if path is None:
        reason = f"no {name} on PATH, so the report is not tested in it"
        (pytest.fail if os.environ.get("SOMRPM_REQUIRE_BROWSER") == "1" else pytest.skip)(reason)
    with sync_playwright() as playwright:
        launched = playwright[name].launch(
            executable_path=path, channel=CHANNELS.get(name), downloads_path=downloads
        )
        yield launched
        launched.close()


@pytest.fixture
def open_report(browser, downloads):
    reports = []

    def open_(path, width=1366, height=800, **options):
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        reports.append(Report(page, path, downloads))
        return reports[-1]

    yield open_
    for report in reports:
        report.page.context.close()
        assert report.complaints == []
