"""The notebooks and the examples in the docs all run."""

import pytest

from tests.support.docs import code_cells, examples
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


def test_the_docs_examples_run(sim, start_kernel):
    kernel = start_kernel(sim.configure(gpus=2))
    for page in PAGES:
        for example in examples(page):
            assert kernel.run(example).stderr == ""
