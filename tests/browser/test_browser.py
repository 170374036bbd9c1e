"""The explorer in real JupyterLab."""

import shutil

from tests.support.lab import BUSY_CELL, choose
from tests.support.samples import SAMPLES
from tests.support.simulated import ROOT
from tests.support.views import wait_for


def test_live_while_a_cell_runs_with_search_and_pause(page, expect, sim, start_lab):
    sim.configure(gpus=4, nvlink="pairs", name="<img src=x onerror='window.hacked=1'>")
    notebook = start_lab(sim).open(page, "live.ipynb", ["%load_ext devexplorer\n%gpu", BUSY_CELL])
    notebook.run(0)
    explorer = notebook.explorer(0)
    expect(explorer.locator(".dx-name").first).to_contain_text("<img src=x")
    expect(notebook.still(0)).to_be_hidden()

    notebook.spin(1)
    load = explorer.locator("td.dx-load").first
    for _ in range(3):
        expect(load).not_to_have_text(load.inner_text())
    choose(explorer, "Peers")
    expect(explorer.get_by_title("GPU0 → GPU1").locator("visible=true")).to_have_text("NV4")
    (sim.folder / "stop").touch()

    choose(explorer, "Properties")
    explorer.get_by_placeholder("Search").fill("warp")
    table = explorer.locator(".dx-properties").first
    expect(table.locator("tbody tr")).to_have_count(2)
    expect(table).to_contain_text("32 threads")

    choose(explorer, "Overview")
    explorer.get_by_role("button", name="Pause").click()
    expect(explorer.locator(".dx-status")).to_contain_text("paused")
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
    expect(explorer.locator(".dx-said").first).to_contain_text("libnvidia-ml")
    expect(explorer).to_contain_text("Demo h100-x4 (modelled)")
    for title in ("Properties", "Peers", "Memory", "Streams", "Processes", "Doctor", "Overview"):
        choose(explorer, title)
        expect(
            explorer.locator("table:visible, .dx-layers:visible, .dx-fix:visible")
        ).not_to_have_count(0)
        expect(explorer.locator(".dx-empty:visible")).to_have_count(0)
    choose(explorer, "Peers")
    expect(explorer.get_by_title("GPU0 → GPU1").locator("visible=true")).to_have_text("NV6")
    choose(explorer, "Wiring")
    expect(explorer.get_by_alt_text("How the GPUs and NICs are wired")).to_be_visible()
    explorer.locator("select").select_option(label="Demo: dgx1-v100")
    expect(explorer.locator(".dx-overview .dx-name")).to_have_count(8)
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


def test_the_same_file_can_be_uploaded_again(page, expect, no_driver, start_lab):
    notebook = start_lab(no_driver).open(page, "upload.ipynb", ["%load_ext devexplorer\n%gpu"])
    notebook.run(0)
    explorer = notebook.explorer(0)
    (file := no_driver.folder / "topo.txt").write_text(SAMPLES["pair-topo.txt"])
    for _ in range(2):
        explorer.get_by_role("button", name="Paste").click()
        expect(explorer.get_by_text("10 MB")).to_be_visible()
        with page.expect_file_chooser() as chooser:
            explorer.get_by_role("button", name="Upload").click()
        chooser.value.set_files(file)
        expect(explorer.get_by_title("GPU0 → NIC0").first).to_be_visible()
        explorer.locator("select").select_option(label="Demo: h100")
        expect(explorer).to_contain_text("Demo h100 (recorded)")


def test_the_tour_shows_the_best_without_a_gpu(page, expect, no_driver, start_lab):
    lab = start_lab(no_driver)
    shutil.copy(ROOT / "notebooks/01-tour.ipynb", lab.folder)
    notebook = lab.open(page, "01-tour.ipynb")
    notebook.command("notebook:run-all-cells")
    outputs = page.locator(".jp-OutputArea-output")
    expect(outputs.last).to_contain_text("%gpu dock", timeout=120_000)
    for shown in ("optimizer state", "input-bound", "oom-other-process"):
        expect(outputs.get_by_text(shown).locator("visible=true")).not_to_have_count(0)
    expect(outputs.get_by_text("no-driver")).to_have_count(0)
    expect(page.locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_have_count(0)
