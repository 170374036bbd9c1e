"""NVML's GPM counters, which show how much of a GPU is active."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from devexplorer.model.missing import Cause, Missing
from devexplorer.model.records import GPM_FIELDS
from devexplorer.query.nvml.gpus import Gpu

_MIB = 2**20
# Each field's metric, and what turns NVML's unit into ours.
_METRICS = {
    "gpu_active_percent": (1, 1),
    "sm_active_percent": (2, 1),
    "sm_occupancy_percent": (3, 1),
    "tensor_active_percent": (5, 1),
    "dram_bandwidth_percent": (10, 1),
    "pcie_sent_bytes_per_second": (20, _MIB),
    "pcie_received_bytes_per_second": (21, _MIB),
    "nvlink_received_bytes_per_second": (60, _MIB),
    "nvlink_sent_bytes_per_second": (61, _MIB),
}
SHORTEST_SECONDS = 0.11  # NVML's own limit is 0.1
_FRESH_SECONDS = 3.0
_ABSENT = Missing(Cause.NOT_SUPPORTED, "this GPU has no GPM counters (Hopper or newer is needed)")
_SLICE = Missing(Cause.NOT_SUPPORTED, "GPM counters are not read for a MIG slice")
_NOT_REPORTED = Missing(Cause.NOT_SUPPORTED, "this GPU's GPM counters do not include this value")
_TOO_EARLY = Missing(
    Cause.TOO_EARLY,
    "GPU activity takes a second to measure; use the live explorer or %%gpu",
)

Values = dict[str, float | Missing]


@dataclass(slots=True)
class _Window:
    """NVML's two samples of one GPU. The next sample overwrites the older one."""

    older: Any
    newer: Any
    closed_at: float = -math.inf
    values: Values = field(default_factory=lambda: _all(_TOO_EARLY))

    def age(self) -> float:
        return time.monotonic() - self.closed_at


class Gpm:
    """Reads the counters. Each value is the mean since this object last read that GPU."""

    def __init__(self) -> None:
        self._windows: dict[str, _Window | Missing] = {}

    def latest(self, gpu: Gpu) -> Values:
        """The values that `read` returned recently, without starting the counters."""
        window = self._windows.get(gpu.id)
        if isinstance(window, _Window) and window.age() < _FRESH_SECONDS:
            return window.values
        return _all(_refusal(gpu) or _TOO_EARLY)

    def read(self, gpu: Gpu) -> Values:
        if isinstance(gpu.handle, Missing):
            return _all(gpu.handle)
        window = self._windows.get(gpu.id)
        if window is None or (isinstance(window, Missing) and window.cause.ended_helper):
            window = self._windows[gpu.id] = _refusal(gpu) or _open(gpu)
        if isinstance(window, Missing):
            return _all(window)
        if (age := window.age()) < SHORTEST_SECONDS:
            return _all(_TOO_EARLY)
        sample = gpu.nvml.call("nvmlGpmSampleGet", gpu.handle, window.older, gpu=gpu.id)
        if isinstance(sample, Missing):
            return _all(sample)
        window.older, window.newer, window.closed_at = window.newer, sample, time.monotonic()
        window.values = _compare(gpu, window) if age < _FRESH_SECONDS else _all(_TOO_EARLY)
        return window.values

    def close(self, gpu: Gpu) -> None:
        if isinstance(window := self._windows.pop(gpu.id, None), _Window):
            for sample in (window.older, window.newer):
                gpu.nvml.call("nvmlGpmSampleFree", sample, gpu=gpu.id)


def _all(failure: Missing) -> Values:
    return dict.fromkeys(GPM_FIELDS, failure)


def _refusal(gpu: Gpu) -> Missing | None:
    if isinstance(gpu.handle, Missing):
        return gpu.handle
    if gpu.parent:
        return _SLICE
    support = gpu.nvml.call("nvmlGpmQueryDeviceSupport", gpu.handle, gpu=gpu.id)
    if isinstance(support, Missing):
        return _ABSENT if support.cause is Cause.NOT_SUPPORTED else support
    return None if support.isSupportedDevice else _ABSENT


def _open(gpu: Gpu) -> _Window | Missing:
    samples = [gpu.nvml.call("nvmlGpmSampleAlloc", gpu=gpu.id) for _ in range(2)]
    return next((s for s in samples if isinstance(s, Missing)), None) or _Window(*samples)


def _compare(gpu: Gpu, window: _Window) -> Values:
    request = gpu.nvml.new(
        "c_nvmlGpmMetricsGet_t",
        version=1,
        numMetrics=len(_METRICS),
        sample1=window.older,
        sample2=window.newer,
    )
    for metric, (number, _) in zip(request.metrics, _METRICS.values(), strict=False):
        metric.metricId = number
    if isinstance(failure := gpu.nvml.call("nvmlGpmMetricsGet", request, gpu=gpu.id), Missing):
        return _all(failure)
    return {
        name: round(metric.value * scale, 2)
        if not metric.nvmlReturn and 0 <= metric.value < math.inf
        else _NOT_REPORTED
        for metric, (name, (_, scale)) in zip(request.metrics, _METRICS.items(), strict=False)
    }
