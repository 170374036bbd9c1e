"""One recording's samples, taken on time whatever the kernel is doing. Helper side."""

import time

from devexplorer.model.records import WHOLE_DEVICE, Machine, Sample, Telemetry
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.model.work import ENERGY, MISSED_SAMPLES, PROCESS_MEMORY, Span, Tally
from devexplorer.query.common.series import Series
from devexplorer.query.nvml import fields as nvml_fields
from devexplorer.query.nvml.cards import Card
from devexplorer.query.nvml.gpm import Gpm
from devexplorer.query.nvml.processes import kernel_bytes

_GPM_SECONDS = 0.2
_ENERGY = nvml_fields.Field(ENERGY, "Power and heat", ("TotalEnergyConsumption",))


class Sampler:
    def __init__(self, cards: list[Card], interval_seconds: float) -> None:
        self._cards, self._interval = cards, interval_seconds
        self._gpm, self._series, self._unavailable = Gpm(), Series(), UnavailableLog()
        self._gpm_due = self.due = time.monotonic()

    def sample(self, *, last: bool = False) -> None:
        now = time.monotonic()
        if with_gpm := last or now >= self._gpm_due - self._interval / 2:
            self._gpm_due = now + _GPM_SECONDS
        for card in self._cards:
            taken_at, answers = time.time(), card.read(nvml_fields.TELEMETRY)
            if with_gpm:
                answers |= self._gpm.read(card)
            answers[PROCESS_MEMORY] = kernel_bytes(card)
            values = self._unavailable.take_all(answers, card.id)
            ours = values.pop(PROCESS_MEMORY)
            self._series.add_reading(Sample(taken_at, card.id, Telemetry(**values), ours))
            self._unavailable.take(card.handle, WHOLE_DEVICE, card.id)
            if last:
                self._gpm.close(card)
        if now >= self.due:
            self.due = max(self.due + self._interval, now + self._interval / 2)

    def note_restart(self) -> None:
        reason = (
            "the sampling helper was restarted, so some samples are missing, and perhaps a peak"
        )
        self._unavailable.add(MISSED_SAMPLES, reason)

    def count_energy(self, sign: int) -> None:
        """The counter goes in negative at the start, so that the end's reading leaves the use."""
        for card in self._cards:
            millijoules = self._unavailable.take(card.read([_ENERGY])[ENERGY], ENERGY, card.id)
            if millijoules is not None:
                self._series.add((), [Tally(card.id, ENERGY, sign * millijoules / 1000)])

    def take_samples(self) -> Machine:
        """All that was read since the last time."""
        series, unavailable, self._series, self._unavailable = (
            self._series,
            self._unavailable,
            Series(),
            UnavailableLog(),
        )
        return Machine(
            span=Span(0, 0, self._interval, thinned=series.thinned),
            samples=series.samples(),
            tallies=series.tallies(),
            unavailable=unavailable.records(),
        )
