"""The explorer in real JupyterLab."""

import os
import shutil

import pytest

from tests.support.lab import CHROMIUM_FLAGS, Lab
from tests.support.views import wait_for


@pytest.fixture
def sync_api():
    return pytest.importorskip("playwright.sync_api")


@pytest.fixture
def expect(sync_api):
    sync_api.expect.set_options(timeout=30_000)
    return sync_api.expect


@pytest.fixture
def page(sync_api):
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on PATH, or its path in CHROMIUM")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1400, "height": 1400})
        page.set_default_timeout(60_000)
        yield page
        browser.close()


@pytest.fixture
def start_lab(folder):
    labs = []

    def start(simulation):
        labs.append(Lab(simulation.environment, folder))
        return labs[-1]

    yield start
    for lab in labs:
        lab.stop()


def choose(explorer, title):
    explorer.get_by_role("tab", name=title, exact=True).click()


def test_live_while_a_cell_runs_with_search_and_pause(page, expect, sim, start_lab):
    sim.configure(gpus=4, nvlink="pairs", name="<img src=x onerror='window.hacked=1'>")
    busy = "import os\nprint('spinning')\nwhile not os.path.exists('stop'): pass"
    notebook = start_lab(sim).open(page, "live.ipynb", ["%load_ext devexplorer\n%gpu", busy])
    notebook.run(0)
    explorer = notebook.explorer(0)
    expect(explorer.locator(".dx-overview")).to_contain_text("<img src=x")
    expect(notebook.still(0)).to_be_hidden()

    notebook.run(1)
    expect(page.locator(".jp-OutputArea-output").last).to_have_text("spinning")
    load = explorer.locator(".dx-load").first
    for _ in range(3):
        expect(load).not_to_have_text(load.inner_text())
    choose(explorer, "Peers")
    expect(explorer.get_by_title("GPU0 → GPU1: 4 bonded NVLinks")).to_be_visible()
    (sim.folder / "stop").touch()

    choose(explorer, "Properties")
    explorer.get_by_placeholder("Search").fill("warp")
    table = explorer.locator(".dx-properties").first
    expect(table.locator("tbody tr")).to_have_count(2)
    expect(table).to_contain_text("32 threads")

    choose(explorer, "Overview")
    explorer.get_by_role("button", name="Pause").click()
    expect(explorer.locator(".dx-header").first).to_contain_text("paused")
    page.wait_for_timeout(500)
    frozen = load.inner_text()
    page.wait_for_timeout(2500)
    assert load.inner_text() == frozen
    explorer.get_by_role("button", name="Resume").click()
    expect(load).not_to_have_text(frozen)
    assert page.evaluate("window.hacked") is None


def test_no_gpu_picker_and_reopening_without_the_kernel(page, expect, no_driver, start_lab):
    lab = start_lab(no_driver)
    cells = ["%load_ext devexplorer\n%gpu", "%gpu demo hgx-h100"]
    notebook = lab.open(page, "demo.ipynb", cells)
    notebook.run(0)
    explorer = notebook.explorer(0)
    expect(explorer).to_contain_text("No GPU was found")
    expect(explorer).to_contain_text("Demo h100 (recorded)")
    explorer.locator("select").select_option(label="Demo: dgx1-v100")
    expect(explorer.locator(".dx-overview tbody tr")).to_have_count(8)
    notebook.run(1)
    expect(notebook.explorer(1)).to_contain_text("Demo hgx-h100 (modelled)")
    expect(explorer).to_contain_text("Demo dgx1-v100 (modelled)")

    notebook.command("docmanager:save")
    wait_for(lambda: "demo-hgx-h100" in (lab.folder / "demo.ipynb").read_text())
    saved = (lab.folder / "demo.ipynb").read_text()
    (lab.folder / "trusted.ipynb").write_text(saved)
    (lab.folder / "untrusted.ipynb").write_text(saved.replace("%gpu demo", "%gpu  demo"))
    page.on("dialog", lambda dialog: dialog.accept())
    for name in ("trusted.ipynb", "untrusted.ipynb"):
        still = lab.open(page, name).still(1)
        expect(still.locator(".dx-overview")).to_be_visible()
        expect(still).to_contain_text("NVIDIA H100 80GB HBM3")
        expect(page.get_by_text("model not found").first).to_be_hidden()
