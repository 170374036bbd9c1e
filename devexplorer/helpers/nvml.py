"""The long-lived helper: all of NVML. Its first answer, `glance`, waits for no slow import."""

import time
from collections import deque
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from devexplorer.ipc.guard import Guard
from devexplorer.model.missing import known
from devexplorer.query.nvml.cards import find_cards
from devexplorer.query.nvml.fields import FIRST_NUMBERS
from devexplorer.resolver.nvml import Nvml

if TYPE_CHECKING:
    from devexplorer.model.records import Machine, Sample
    from devexplorer.query.nvml.inventory import Inventory

_BUFFERED_ROUNDS = 600
_PATIENCE = 1.25  # intervals; a kernel that asks on time needs no extra samples


class Program:
    def __init__(self, guard: Guard) -> None:
        self._nvml = Nvml(guard)
        self._buffer: deque[tuple[Sample, ...]] = deque(maxlen=_BUFFERED_ROUNDS)
        self._interval: float | None = None
        self._due = 0.0

    @cached_property
    def _inventory(self) -> "Inventory":
        from devexplorer.query.nvml.inventory import Inventory

        return Inventory(self._nvml)

    def glance(self) -> dict[str, dict[str, Any]]:
        """The least that is worth showing of each device, by label."""
        return {
            card.id: {name: known(value) for name, value in card.read(FIRST_NUMBERS).items()}
            for card in known(find_cards(self._nvml)) or ()
        }

    def inventory(self) -> "Machine":
        return self._inventory.read_all()

    def tick(self, interval_seconds: float) -> "Machine":
        """Fresh telemetry, after the samples taken here while the kernel was too busy to ask."""
        self._interval = interval_seconds
        self._due = time.monotonic() + interval_seconds * _PATIENCE
        fresh = self._inventory.read_telemetry_and_processes()
        missed = [sample for samples in self._buffer for sample in samples]
        self._buffer.clear()
        return replace(fresh, samples=(*missed, *fresh.samples))

    def resolve(self, name: str) -> "Machine":
        return self._inventory.resolve(name)

    def rest(self) -> dict[str, Any]:
        """Stop sampling, so that the helper can go idle and end."""
        self._interval = None
        self._buffer.clear()
        return {}

    def between_questions(self) -> float | None:
        if self._interval is None:
            return None
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._interval
            self._buffer.append(self._inventory.read_telemetry_and_processes().samples)
        return max(self._due - time.monotonic(), 0.001)
