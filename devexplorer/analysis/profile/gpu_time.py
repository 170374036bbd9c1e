"""What each device's kernels and copies add up to."""

from collections.abc import Iterator

import numpy as np

from devexplorer.analysis.profile.columns import WorkColumns, work_columns
from devexplorer.analysis.profile.intervals import Intervals
from devexplorer.analysis.profile.kernels import KernelClass, summed
from devexplorer.model.events import GpuEvents
from devexplorer.model.lines import GpuTime, WorkTotal

_FEW_BLOCKS = 12  # under a third of the 40 SMs of a T4


def gpu_times(gpu: GpuEvents, devices: dict[int, str]) -> Iterator[GpuTime]:
    """One for each device that did anything. `devices` has their ids by ordinal."""
    work, classes = work_columns(gpu)
    for ordinal, device in devices.items():
        if (here := work.ordinal == ordinal).any():
            yield _gpu_time(device, work.select(here), classes)


def _gpu_time(device: str, work: WorkColumns, classes: list[KernelClass]) -> GpuTime:
    seconds, on_device = work.seconds, ~(work.to_device | work.to_host)
    by_class = list(zip(classes, np.bincount(work.kernel_class, seconds).tolist(), strict=False))
    return GpuTime(
        device,
        seconds=float(work.end.max() - work.start.min()),
        busy_seconds=Intervals(work.start, work.end).seconds,
        kernel_seconds=Intervals(work.start[on_device], work.end[on_device]).seconds,
        launches=len(seconds),
        totals=summed(WorkTotal(kernel.kind, time) for kernel, time in by_class if time),
        tensor_seconds=sum((time for kernel, time in by_class if kernel.uses_tensor_cores), 0.0),
        fp32_seconds=sum((time for kernel, time in by_class if kernel.is_fp32_matmul), 0.0),
        narrow_seconds=float(seconds[(work.blocks > 0) & (work.blocks < _FEW_BLOCKS)].sum()),
    )
