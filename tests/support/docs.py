"""The code that the docs and the notebooks hold."""

import re

import nbformat

from tests.support.simulated import ROOT


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def code_cells(name):
    cells = nbformat.read(ROOT / f"notebooks/{name}.ipynb", 4).cells
    return [cell for cell in cells if cell.cell_type == "code"]
