"""Who is on each device."""

from devexplorer.api.sources import DataSource
from devexplorer.widgets.tabs.base import Tab


class Processes(Tab):
    title = "Processes"
    templates = ("processes",)
    ticking = ("processes",)

    def __init__(self) -> None:
        super().__init__()
        self._basis: object = None

    def tick(self, data_source: DataSource) -> None:
        machine = data_source.machine
        if (basis := (machine.processes, machine.unavailable, machine.labels())) != self._basis:
            self._basis = basis
            super().tick(data_source)
