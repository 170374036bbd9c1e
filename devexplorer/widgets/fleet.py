"""A cluster's own tabs, and the menu that picks one of its hosts instead."""

from collections.abc import Callable

import ipywidgets as w

from devexplorer.analysis.fleet import host_name
from devexplorer.api.sources import DataSource
from devexplorer.model.records import Machine
from devexplorer.render.sections import CLUSTER_SECTIONS
from devexplorer.widgets import parts
from devexplorer.widgets.tabs import make_tabs


class FleetView:
    """A cluster's `menu` of hosts and its tabs in `widget`. Both are empty without a cluster."""

    def __init__(self, on_pick: Callable[[], None]) -> None:
        self.menu, self.widget = w.Box(), w.VBox()
        self._on_pick = on_pick
        self._shown: Machine | None = None

    def chosen_host(self) -> str:
        """The name of the host that is picked, or nothing for all of them."""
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
    tabs = make_tabs(CLUSTER_SECTIONS)
    for tab in tabs:
        tab.show(DataSource(cluster))
    return parts.tabs({tab.section.title: tab.widget for tab in tabs})
