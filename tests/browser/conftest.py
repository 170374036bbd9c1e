import os
import shutil

import pytest

from tests.support.lab import CHROMIUM_FLAGS, Lab


@pytest.fixture(scope="package")
def sync_api():
    return pytest.importorskip("playwright.sync_api")


@pytest.fixture
def expect(sync_api):
    sync_api.expect.set_options(timeout=30_000)
    return sync_api.expect


# Not for the session: Playwright keeps an event loop running, which other tests must not find.
@pytest.fixture(scope="package")
def browser(sync_api):
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on PATH, or its path in CHROMIUM")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """Each page has its own cookies, storage and cache."""
    page = browser.new_page(viewport={"width": 1400, "height": 1400})
    page.set_default_timeout(60_000)
    yield page
    page.close()


@pytest.fixture
def start_lab(folder):
    labs = []

    def start(simulation, **options):
        labs.append(Lab(simulation.environment, folder, **options))
        return labs[-1]

    yield start
    for lab in labs:
        lab.stop()
