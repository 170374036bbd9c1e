"""The table of watched cells, which knows how to draw itself."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from devexplorer.analysis.profile.cells import SIZES, growth, total
from devexplorer.model.records import Machine
from devexplorer.model.work import CellRun
from devexplorer.render.tables.frames import INTEGER, TEXT, table
from devexplorer.render.views.cells import footer


class _Plot(pd.plotting.PlotAccessor):
    """`plot()` is the staircase; with any argument, and as `plot.bar()`, it is pandas' own."""

    draw: Callable[[], object]

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return super().__call__(*arguments, **options) if arguments or options else self.draw()


class CellTable(pd.DataFrame):
    """A DataFrame whose `plot()` is the staircase. Whatever is taken from it is a plain one."""

    _metadata = ["_machine"]  # noqa: RUF012 (pandas' own way to declare an attribute)
    _machine: Machine

    @property
    def plot(self) -> Any:
        def draw() -> object:
            from devexplorer.render.plots import timelines

            return timelines.staircase_figure(self._machine)

        accessor = _Plot(self)
        accessor.draw = draw
        return accessor


def cell_table(machine: Machine) -> pd.DataFrame:
    changes = {size: size.replace("_bytes", "_change_bytes") for size in SIZES}

    def computed(run: CellRun) -> dict[str, Any]:
        row: dict[str, Any] = {"cell": run.number, "change": footer(run)}
        for size, change in changes.items():
            row[size], row[change] = total(run.after, size), growth(run.before, run.after, size)
        return row

    sizes = dict.fromkeys((*changes, *changes.values()), INTEGER)
    columns = {"cell": INTEGER, "source": TEXT, **sizes, "change": TEXT}
    plain = table(machine, columns, machine.cells, computed)
    frame = CellTable(plain)
    frame._machine, frame.attrs = machine, plain.attrs
    return frame
