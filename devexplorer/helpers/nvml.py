"""The long-lived helper: all of NVML."""

import time
from collections import deque
from dataclasses import replace

from devexplorer.model.records import Machine, Sample
from devexplorer.query.entry_points import resolve_nvml
from devexplorer.query.inventory import Inventory
from devexplorer.resolver.guard import Guard
from devexplorer.resolver.nvml import Nvml

_BUFFERED_ROUNDS = 600
_PATIENCE = 1.25  # intervals; a kernel that asks on time needs no extra samples


class Program:
    def __init__(self, guard: Guard) -> None:
        self._inventory = Inventory(Nvml(guard))
        self._buffer: deque[tuple[Sample, ...]] = deque(maxlen=_BUFFERED_ROUNDS)
        self._interval: float | None = None
        self._due = 0.0

    def inventory(self) -> Machine:
        return self._inventory.read_all()

    def glance(self) -> Machine:
        return self._inventory.read_first_numbers()

    def tick(self, interval_seconds: float) -> Machine:
        """Fresh telemetry, after the samples taken here while the kernel was too busy to ask."""
        self._interval = interval_seconds
        self._due = time.monotonic() + interval_seconds * _PATIENCE
        fresh = self._inventory.read_changing()
        missed = [sample for samples in self._buffer for sample in samples]
        self._buffer.clear()
        return replace(fresh, samples=(*missed, *fresh.samples))

    def resolve(self, name: str) -> Machine:
        entry = resolve_nvml(name, self._inventory.cuda_version())
        return Machine(entry_points=(entry,) if entry else ())

    def rest(self) -> Machine:
        """Stop sampling, so that the helper can go idle and end."""
        self._interval = None
        self._buffer.clear()
        return Machine()

    def between_questions(self) -> float | None:
        if self._interval is None:
            return None
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._interval
            self._buffer.append(self._inventory.read_changing().samples)
        return max(self._due - time.monotonic(), 0.001)
