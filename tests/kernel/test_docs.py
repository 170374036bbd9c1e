"""The notebooks and the examples in the docs all run."""

import pytest

from tests.support.docs import code_cells, run_page
from tests.support.samples import PAGES
from tests.support.simulated import ROOT


@pytest.mark.parametrize("machine", ["sim", "no_driver"])
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_notebooks_run(path, machine, request, start_kernel):
    kernel = start_kernel(request.getfixturevalue(machine))
    for cell in code_cells(path.stem):
        tags = cell.metadata.get("tags", ())
        if "raises-exception" in tags and "fails-on-a-gpu" not in tags:
            assert kernel.attempt(cell.source).error
        else:
            assert kernel.run(cell.source).stderr == ""


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.stem)
def test_examples_run_and_print_what_the_page_quotes(page, request, sim, start_kernel):
    if "\nimport torch" in page.read_text("utf-8"):
        request.getfixturevalue("needs_torch")
    kernel = start_kernel(sim.configure(gpus=2))
    kernel.run("del dx, simulated")  # a page must import what it uses
    for example, output in run_page(page, kernel, sim):
        if example.quoted and example.quoted.endswith("\n...\n"):
            start = example.quoted.removesuffix("...\n")
            assert output[: len(start)] == start
        elif example.quoted:
            assert output == example.quoted


@pytest.mark.usefixtures("needs_torch")
def test_the_readme_s_loop_is_profiled_without_a_gpu(no_driver, start_kernel):
    kernel = start_kernel(no_driver)
    list(run_page(ROOT / "README.md", kernel, no_driver))
    hits = kernel.value("dx.recording().lines.set_index('source').hits.to_dict()")
    assert [count for source, count in hits.items() if "torch.rand" in source] == [320]
