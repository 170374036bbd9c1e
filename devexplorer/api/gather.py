"""`dx.gather()`: every host of a Dask or Ray cluster."""

import sys

from devexplorer.api.cluster.answers import assembled
from devexplorer.api.cluster.dask import ask_dask
from devexplorer.api.cluster.ray import ask_ray
from devexplorer.api.snapshot import Snapshot
from devexplorer.model.errors import DevExplorerError

TIMEOUT_SECONDS = 30.0


def gather(cluster: object, *, timeout_seconds: float = TIMEOUT_SECONDS) -> Snapshot:
    """Return a snapshot of every host in a cluster. Pass a Dask `Client`, or "ray".

    This uses no task slot or GPU, and does not initialize CUDA in any worker. If a worker is dead,
    lacks this version of devexplorer or does not answer within `timeout_seconds`, its row in
    `workers` says so. Devices are labeled "host:GPU0".

    >>> from distributed import Client
    >>> with Client(n_workers=1, dashboard_address="127.0.0.1:0") as client:
    ...     len(dx.gather(client).workers)
    1
    """
    if not isinstance(timeout_seconds, int | float) or not 0 < timeout_seconds <= 3600:
        raise DevExplorerError(
            f"timeout_seconds must be more than 0 and at most 3600, not {timeout_seconds!r}."
        )
    ray, distributed = sys.modules.get("ray"), sys.modules.get("distributed")
    if (isinstance(cluster, str) and cluster.lower() == "ray") or (ray and cluster is ray):
        if ray is None or not ray.is_initialized():
            raise DevExplorerError("This process is not connected to Ray. Call ray.init() first.")
        return Snapshot(assembled(ask_ray(ray, timeout_seconds), "Ray"))
    if distributed is None or not isinstance(cluster, distributed.Client):
        raise DevExplorerError(
            f'Expected a Dask Client or "ray", not {type(cluster).__name__}. For a Dask cluster,'
            " pass Client(cluster)."
        )
    if cluster.asynchronous or cluster.status != "running":
        raise DevExplorerError(
            "The Dask Client is closed or asynchronous. Create a new, synchronous Client."
        )
    return Snapshot(assembled(cluster.sync(ask_dask, cluster, timeout_seconds), "Dask"))
