"""A real browser, and a page that must stay quiet and offline."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from report.driving import Report


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        reason = "no chromium on PATH, so the report is not tested in a browser"
        (pytest.fail if os.environ.get("SOMRPM_REQUIRE_BROWSER") == "1" else pytest.skip)(reason)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_report(browser):
    reports = []

    def open_(path, width=1366, height=800):
        reports.append(Report(browser.new_page(viewport={"width": width, "height": height}), path))
        return reports[-1]

    yield open_
    for report in reports:
        report.page.context.close()
        assert report.complaints == []
