"""A cluster's own tabs, and the menu that picks one of its hosts instead."""

from collections.abc import Callable

import ipywidgets as w

from devexplorer.analysis.fleet import host_name
from devexplorer.model.records import Machine
from devexplorer.render.html import templating as html
from devexplorer.render.views.fleet import METRICS
from devexplorer.widgets import parts


class FleetView:
    """`menu` and `widget` are filled only while there is a cluster: most explorers have none."""

    def __init__(self, on_pick: Callable[[], None]) -> None:
        self.menu, self.widget = w.Box(), w.VBox()
        self._on_pick = on_pick
        self._shown: Machine | None = None

    def chosen_host(self) -> str:
        """Empty for all of them."""
        return next((picker.value for picker in self.menu.children), "")

    def show(self, machine: Machine) -> None:
        cluster = machine if machine.members else None
        if cluster is self._shown:
            return
        self._shown, old = cluster, (*self.menu.children, *self.widget.children)
        self.menu.children = (self._picker(cluster),) if cluster else ()
        self.widget.children = (_tabs(cluster),) if cluster else ()
        for child in old:
            parts.close(child)

    def _picker(self, cluster: Machine) -> object:
        hosts = [(name, name) for name in map(host_name, cluster.members)]
        picker = w.Dropdown(options=[("All hosts", ""), *hosts], layout={"width": "150px"})
        picker.observe(lambda _change: self._on_pick(), "value")
        return picker


def _tabs(cluster: Machine) -> object:
    def pane(name: str, **context: object) -> object:
        return w.HTML(html.pane(name, cluster, **context))

    maps = parts.tabs({m.title: pane("fleet_map", metric=name) for name, m in METRICS.items()})
    fleet = w.VBox([pane("oddities"), maps])
    return parts.tabs({"Fleet": fleet, "Workers": pane("workers"), "Doctor": pane("findings")})
