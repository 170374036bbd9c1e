"""`dx.cells()` on saved cells."""

import devexplorer as dx
from devexplorer.model.records import Machine
from devexplorer.model.work import CellRun, Usage
from devexplorer.render.views.cells import headline


def test_before_watching_there_are_no_cells():
    assert dx.cells().empty
    assert "%gpu watch" in dx.cells().plot().texts[-1].get_text()


def test_the_headline_names_the_cell_that_grew_most_and_never_takes_unknown_for_zero():
    def opening(*sizes):
        usages = [(Usage("cuda:0", size),) for size in sizes]
        runs = (CellRun(n, "", usages[n - 1], usages[n]) for n in range(1, len(sizes)))
        return headline(Machine(cells=tuple(runs)))

    assert "In[2]" in opening(0, 2**20, 2**30, 2**29)
    assert "+512 MiB" in opening(0, 2**20, 2**30, 2**29)
    assert "1 of 2" in opening(5, 5, None)
    assert opening(None, None) != opening(5, 5)
