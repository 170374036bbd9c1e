"""`dx.cells()` on saved cells."""

import devexplorer as dx


def test_before_watching_there_are_no_cells():
    assert dx.cells().empty
    assert "%gpu watch" in dx.cells().plot().texts[-1].get_text()
