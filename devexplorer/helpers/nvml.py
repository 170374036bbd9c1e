"""The long-lived helper for NVML. Its first answer, a quick summary, waits for no slow import."""

import time
from collections import deque
from functools import cached_property
from mmap import mmap
from typing import TYPE_CHECKING, Any

from devexplorer.ipc.guard import Guard
from devexplorer.ipc.server import Server
from devexplorer.model.missing import known
from devexplorer.query.common import requests
from devexplorer.query.nvml.cards import find_cards
from devexplorer.query.nvml.fields import named
from devexplorer.resolver.limits import driver_guard
from devexplorer.resolver.nvml import Nvml

if TYPE_CHECKING:
    from devexplorer.model.records import Machine, Sample
    from devexplorer.query.nvml.inventory import Inventory

_QUICK_FIELDS = named(("name", "memory_used_bytes", "memory_total_bytes", "utilization_percent"))
_BUFFERED_ROUNDS = 600
_GRACE_INTERVALS = 1.25  # a client that asks on time needs no extra samples


class NvmlServer(Server):
    def __init__(self, guard: Guard) -> None:
        handlers = [
            requests.ReadQuickSummary.handled_by(self._quick_summary),
            requests.ReadInventory.handled_by(lambda _: self._inventory.read_all()),
            requests.Tick.handled_by(self._tick),
            requests.StopTicks.handled_by(self._stop_ticks),
            requests.TryGpus.handled_by(self._try_gpus),
            requests.ResolveFunction.handled_by(lambda r: self._inventory.resolve(r.name)),
        ]
        super().__init__(guard, handlers)
        self._nvml = Nvml(guard)
        self._buffer: deque[tuple[Sample, ...]] = deque(maxlen=_BUFFERED_ROUNDS)
        self._interval: float | None = None
        self._due = 0.0

    @cached_property
    def _inventory(self) -> "Inventory":
        from devexplorer.query.nvml.inventory import Inventory

        return Inventory(self._nvml)

    def _quick_summary(self, _request: requests.ReadQuickSummary) -> dict[str, dict[str, Any]]:
        return {
            gpu.id: {name: known(value) for name, value in gpu.read(_QUICK_FIELDS).items()}
            for gpu in known(find_cards(self._nvml)) or ()
        }

    def _tick(self, request: requests.Tick) -> "Machine":
        self._interval = request.interval_seconds
        self._due = time.monotonic() + request.interval_seconds * _GRACE_INTERVALS
        missed = tuple(sample for samples in self._buffer for sample in samples)
        self._buffer.clear()
        return self._inventory.read_telemetry_and_processes(missed)

    def _try_gpus(self, request: requests.TryGpus) -> "Machine":
        from devexplorer.query.nvml.inventory import Inventory

        return Inventory(self._nvml, only=request.indexes).read_all_after_ticks()

    def _stop_ticks(self, _request: requests.StopTicks) -> None:
        self._interval = None
        self._buffer.clear()

    def between_requests(self) -> float | None:
        if self._interval is None:
            return None
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._interval
            self._buffer.append(self._inventory.read_telemetry_and_processes().samples)
        return max(self._due - time.monotonic(), 0.001)


def start(status: mmap) -> Server:
    return NvmlServer(driver_guard(status))
