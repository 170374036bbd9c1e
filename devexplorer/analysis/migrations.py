"""The migrations that need the analysis, and so follow those of `model/migrations.py`."""

from dataclasses import replace
from types import SimpleNamespace

from devexplorer.model.lines import GpuTime
from devexplorer.model.records import Machine
from devexplorer.model.work import Activity


def migrated(machine: Machine) -> Machine:
    """A saved trace may have lanes, but not yet each device's totals."""
    if machine.gpu_times or not machine.lanes:
        return machine
    activities: dict[str, list[Activity]] = {}
    for lane in (lane for lane in machine.lanes if lane.activities):
        activities.setdefault(lane.device, []).extend(lane.activities)
    return replace(machine, gpu_times=tuple(map(_gpu_time, activities, activities.values())))


def _gpu_time(device: str, activities: list[Activity]) -> GpuTime:
    """The lanes do not give the kernels' grids."""
    import numpy as np  # which is slow to import

    from devexplorer.analysis.profile.gpu_time import gpu_time_of
    from devexplorer.analysis.profile.kernels import COPYING, classify

    each = [classify(a.name) if a.kind == "kernel" else COPYING for a in activities]
    classes = list(dict.fromkeys(each))
    work = SimpleNamespace(
        start=np.array([activity.start_seconds for activity in activities]),
        end=np.array([activity.end_seconds for activity in activities]),
        kernel_class=np.array(list(map(classes.index, each))),
        with_host=np.array([a.kind == "copy" and "host" in a.name for a in activities]),
        blocks=np.zeros(len(activities)),
    )
    return gpu_time_of(device, work, classes)
