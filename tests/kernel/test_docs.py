"""The notebooks and the examples in the docs all run."""

import re

import nbformat
import pytest

from tests.support.samples import PAGES
from tests.support.simulated import ROOT


@pytest.mark.parametrize("machine", ["sim", "no_driver"])
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_notebooks_run(path, machine, request, start_kernel):
    kernel = start_kernel(request.getfixturevalue(machine))
    for cell in nbformat.read(path, 4).cells:
        tags = cell.metadata.get("tags", ())
        if "raises-exception" in tags and "fails-on-a-gpu" not in tags:
            assert kernel.attempt(cell.source).error
        elif cell.cell_type == "code":
            assert kernel.run(cell.source).stderr == ""


def test_the_docs_examples_run(sim, start_kernel):
    kernel = start_kernel(sim.configure(gpus=2))
    for page in PAGES:
        for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            assert kernel.run(example).stderr == ""
