"""`dx.diff()`: what differs between two snapshots."""

import os
from typing import TYPE_CHECKING

from devexplorer.api.files import load
from devexplorer.api.recording import Recording
from devexplorer.api.snapshot import Snapshot, machine_of
from devexplorer.api.storage import StrPath
from devexplorer.model.cleaning import cleaned
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.records import Machine

if TYPE_CHECKING:
    import pandas as pd


def diff(
    a: Snapshot | Recording | StrPath,
    b: Snapshot | Recording | StrPath,
    *,
    telemetry: bool = False,
) -> "pd.DataFrame":
    """Compare two snapshots, recordings or files, and return a row for each value that differs.

    This compares drivers, frameworks, libraries, devices, properties and links. Pass
    `telemetry=True` to include values that change every second, such as utilization. A value that
    only one side has is not counted as a difference. For two recordings, the table starts with
    their duration, idle time, peak memory and energy.

    >>> table = dx.diff(dx.demo("dgx1-v100"), dx.demo("hgx-h100"))
    >>> table.set_index(["device", "field"]).loc[("GPU0", "link to GPU3"), ["a", "b"]].tolist()
    ['NV2', 'NV18']
    """
    from devexplorer.render.tables.diff import diff_table

    first, second = cleaned(_machine(a)), cleaned(_machine(b))
    if bool(first.members) != bool(second.members):
        raise DevExplorerError(
            "Cannot compare a cluster with a single host. Pick a host with `snapshot.host(name)`."
        )
    return diff_table(first, second, telemetry)


def _machine(side: Snapshot | Recording | StrPath) -> Machine:
    if isinstance(side, Recording):
        return machine_of(side.snapshot)
    return machine_of(load(side) if isinstance(side, str | os.PathLike) else side)
