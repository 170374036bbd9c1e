"""A cluster's panes: its outliers, its heatmaps and its workers."""

import math

from markupsafe import Markup

from devexplorer.analysis import fleet
from devexplorer.model.records import Machine
from devexplorer.render.html.templating import fill
from devexplorer.render.views import fleet as view
from devexplorer.render.views.heatmap import labelled_rows

_ROWS_IN_A_GRID, _MAX_GRIDS = 16, 3


def outliers(cluster: Machine) -> Markup:
    """The hosts that gave no answer, or that differ from most."""
    return fill(
        "outliers",
        silent=[host for host in view.host_rows(cluster) if host.gpus is None],
        outliers=list(fleet.outliers(cluster)),
        hosts_with_gpus=sum(bool(host.devices) for host in cluster.members),
    )


def fleet_map(cluster: Machine, metric: str) -> Markup:
    """Hosts by GPUs, in up to three grids side by side."""
    heatmap = view.fleet_heatmap(cluster, metric)
    rows = labelled_rows(heatmap, dense=False)
    height = max(_ROWS_IN_A_GRID, math.ceil(len(rows) / _MAX_GRIDS))
    grids = [rows[start : start + height] for start in range(0, len(rows), height)]
    return fill("fleet_map", heatmap=heatmap, grids=grids)


def workers(cluster: Machine) -> Markup:
    """The GPUs that each worker sees."""
    return fill("workers", cluster, seen=view.worker_devices(cluster))
