"""A cluster's panes: its outliers, its heatmaps and its workers."""

import math

from markupsafe import Markup

from devexplorer.analysis import fleet
from devexplorer.model.records import Machine
from devexplorer.render.html.peers import heatmap_table
from devexplorer.render.html.templating import fill
from devexplorer.render.views import answers
from devexplorer.render.views import fleet as view

_ROWS_IN_A_GRID, _MAX_GRIDS = 16, 3


def outliers(cluster: Machine) -> Markup:
    """A summary, and the hosts that did not respond or that differ from the others."""
    return fill(
        "outliers",
        text=answers.cluster(cluster),
        silent=[host for host in view.host_rows(cluster) if host.gpus is None],
        outliers=list(fleet.outliers(cluster)),
        hosts_with_gpus=sum(bool(host.devices) for host in cluster.members),
    )


def fleet_map(cluster: Machine, metric: str) -> Markup:
    """Hosts by GPUs, in up to three grids side by side."""
    height = max(_ROWS_IN_A_GRID, math.ceil(len(cluster.members) / _MAX_GRIDS))
    return heatmap_table(view.fleet_heatmap(cluster, metric), height)


def workers(cluster: Machine) -> Markup:
    """The GPUs that each worker sees."""
    return fill("workers", cluster, seen=view.worker_devices(cluster))
