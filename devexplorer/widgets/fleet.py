"""A cluster's own tabs, and the menu that picks one of its hosts instead."""

from collections.abc import Callable

import ipywidgets as w

from devexplorer.analysis.fleet import host_name
from devexplorer.model.records import Machine
from devexplorer.render import html
from devexplorer.render.fleet import METRICS
from devexplorer.widgets import parts

_ALL = ("All hosts", "")


class FleetView:
    """It is built only once there is a cluster to show: most explorers never have one."""

    def __init__(self, on_pick: Callable[[], None]) -> None:
        self.widget = w.VBox()
        self.picker = w.Dropdown(options=[_ALL], layout={"width": "150px", "display": "none"})
        self.picker.observe(lambda _change: on_pick(), "value")
        self._shown: Machine | None = None

    def show(self, machine: Machine) -> None:
        cluster = machine if machine.members else None
        if cluster is self._shown:
            return
        self._shown, old = cluster, self.widget.children
        self.widget.children = (self._tabs(cluster),) if cluster else ()
        for child in old:
            parts.close(child)
        self.picker.layout.display = None if cluster else "none"
        self.picker.value = _ALL[1]
        self.picker.options = [
            _ALL,
            *((name, name) for name in map(host_name, machine.members)),
        ]

    def _tabs(self, cluster: Machine) -> object:
        def pane(name: str, **context: object) -> object:
            return w.HTML(html.pane(name, cluster, **context))

        maps = parts.tabs(
            {metric.title: pane("fleet_map", metric=name) for name, metric in METRICS.items()}
        )
        pages = {
            "Fleet": w.VBox([pane("oddities"), maps]),
            "Workers": pane("workers"),
            "Doctor": pane("findings"),
        }
        return parts.tabs(pages)
