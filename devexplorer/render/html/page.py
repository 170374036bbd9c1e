"""A snapshot as one HTML page that needs no network, no script and no kernel."""

from markupsafe import Markup

from devexplorer.analysis import fleet
from devexplorer.analysis.peers import KINDS, MEASURED
from devexplorer.model.records import Machine
from devexplorer.render.html import templating as html
from devexplorer.render.views.fleet import METRICS
from devexplorer.render.views.properties import PropertyGrid

_MOST_WHOLE_HOSTS = 16  # each takes some 200 kB

Tabs = dict[str, str]


def page(machine: Machine) -> str:
    body = _cluster(machine) if machine.members else _tabs(_host(machine), "tab")
    styles = Markup(html.stylesheet() + html.stylesheet("page"))
    return html.pane("page", machine, styles=styles, body=Markup(body))


def _tabs(tabs: Tabs, group: str) -> str:
    pages = {title: Markup(markup) for title, markup in tabs.items()}
    return html.pane("tabs", Machine(), pages=pages, group=group)


def _host(machine: Machine, group: str = "tab") -> Tabs:
    def pane(name: str, **context: object) -> str:
        return html.pane(name, machine, motion=None, **context)

    def inner(title: str, tabs: Tabs) -> str:
        return _tabs(tabs, f"{group}-{title}")

    kinds = [kind for kind in KINDS if machine.transfers or kind not in MEASURED]
    peers = {kind.capitalize(): pane("heatmap", kind=kind) for kind in kinds}
    peers |= {"Copies": pane("transfers")} if machine.transfers else {}
    groups = PropertyGrid(machine).groups(machine.devices)
    facts = ("findings", "initialisation", "frameworks", "libraries", "entry_points")
    tabs = {
        "Overview": pane("overview") + pane("identity"),
        "Properties": pane("properties", groups=groups, only_differences=False),
        "Peers": inner("peers", peers | {"Affinity": pane("affinity")}) + pane("measured_notes"),
        "Memory": inner(
            "memory",
            {
                "Ledger": pane("memory"),
                "Holders": pane("holders"),
                "Allocators": pane("allocators"),
            },
        ),
        "Streams": pane("streams"),
        "Processes": pane("processes"),
        "Doctor": inner(
            "doctor", {name.replace("_", " ").capitalize(): pane(name) for name in facts}
        ),
    }
    if machine.span:
        tabs = {"Recording": html.recording(machine), **tabs}
    return tabs | ({"Cells": html.cells(machine)} if machine.cells else {})


def _cluster(cluster: Machine) -> str:
    """Of a large one, only the odd hosts have every tab."""
    names = list(map(fleet.host_name, cluster.members))
    odd = [outlier.host for outlier in fleet.outliers(cluster)]
    whole = (
        names if len(names) <= _MOST_WHOLE_HOSTS else list(dict.fromkeys(odd))[:_MOST_WHOLE_HOSTS]
    )
    hosts = {}
    for position, (name, host) in enumerate(zip(names, cluster.members, strict=True)):
        group = f"host{position}"
        hosts[name] = Markup(
            _tabs(_host(host, group), group) if name in whole else html.pane("overview", host)
        )
    maps = {
        metric.title: html.pane("fleet_map", cluster, metric=name)
        for name, metric in METRICS.items()
    }
    tabs = {
        "Fleet": html.pane("oddities", cluster) + _tabs(maps, "metric"),
        "Hosts": html.pane("host_list", cluster, hosts=hosts),
        "Workers": html.pane("workers", cluster),
        "Doctor": html.pane("findings", cluster),
    }
    return _tabs(tabs, "tab")
