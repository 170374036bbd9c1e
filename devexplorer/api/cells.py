"""`dx.cells()`: the memory after each cell since `%gpu watch`."""

from typing import TYPE_CHECKING

from devexplorer.api.snapshot import Snapshot, machine_of
from devexplorer.model.records import Machine
from devexplorer.query.profile.cell_watch import WATCH

if TYPE_CHECKING:
    import pandas as pd


def watched(source: Snapshot | None) -> Machine:
    return Machine(cells=tuple(WATCH.runs)) if source is None else machine_of(source)


def cells(source: Snapshot | None = None) -> "pd.DataFrame":
    """A row for each cell run since `%gpu watch`, or for those in the snapshot `source`.

    Sizes are summed over the devices. `.plot()` draws them by cell, so a leak is easy to see.

    >>> table = dx.cells(dx.demo("h100"))
    >>> int(table["allocated_change_bytes"].gt(0).sum()) > 3
    True
    >>> table.plot().savefig("staircase.png")
    """
    from devexplorer.render.tables.cells import cell_table

    return cell_table(watched(source))
