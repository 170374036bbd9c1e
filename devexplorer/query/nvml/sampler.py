"""One recording's samples, taken on time whatever the user's process is doing."""

import time

from devexplorer.model.missing import known
from devexplorer.model.records import Machine, Sample
from devexplorer.model.unavailable import WHOLE_DEVICE, UnavailableLog
from devexplorer.model.work import ENERGY, MISSED_SAMPLES, PROCESS_MEMORY, Span, Tally
from devexplorer.query.common.series import Series
from devexplorer.query.nvml.cards import Card
from devexplorer.query.nvml.fields import Field
from devexplorer.query.nvml.gpm import Gpm
from devexplorer.query.nvml.gpu_users import GpuUsers
from devexplorer.query.nvml.processes import bytes_by_pid, kernel_bytes
from devexplorer.query.nvml.telemetry import read_telemetry

_GPM_SECONDS = 0.2
_ENERGY = Field(ENERGY, "Power and heat", ("TotalEnergyConsumption",))


class Sampler:
    def __init__(self, cards: list[Card], interval_seconds: float) -> None:
        self._cards, self._interval = cards, interval_seconds
        self._gpm, self._series, self._unavailable = Gpm(), Series(), UnavailableLog()
        self._users = {card.id: GpuUsers(card) for card in cards}
        self._gpm_due = self.due = time.monotonic()

    def sample(self, *, last: bool = False) -> None:
        now = time.monotonic()
        if with_gpm := last or now >= self._gpm_due - self._interval / 2:
            self._gpm_due = now + _GPM_SECONDS
        for card in self._cards:
            taken_at, gpm = time.time(), self._gpm.read(card) if with_gpm else {}
            telemetry = read_telemetry(card, gpm, self._unavailable)
            self._series.add_reading(Sample(taken_at, card.id, telemetry, *self._memory(card)))
            self._unavailable.take(card.handle, WHOLE_DEVICE, card.id)
            if last:
                self._gpm.close(card)
        if now >= self.due:
            self.due = max(self.due + self._interval, now + self._interval / 2)

    def _memory(self, card: Card) -> tuple[int | None, int | None]:
        """The memory of the user's process on a GPU, and that of its child processes."""
        sizes, users = bytes_by_pid(card), self._users[card.id]
        listed = known(sizes) or {}
        children = [known(size) for pid, size in listed.items() if users.relation(pid) == "child"]
        ours = self._unavailable.take(kernel_bytes(sizes), PROCESS_MEMORY, card.id)
        return ours, sum(filter(None, children)) or None

    def note_restart(self) -> None:
        reason = (
            "the helper process was restarted, so some samples, and perhaps a peak, are missing"
        )
        self._unavailable.add(MISSED_SAMPLES, reason)

    def count_energy(self, sign: int) -> None:
        """Tally the energy counter: negated at the start, so that the end's leaves the use."""
        for card in self._cards:
            millijoules = self._unavailable.take(card.read([_ENERGY])[ENERGY], ENERGY, card.id)
            if millijoules is not None:
                self._series.add((), [Tally(card.id, ENERGY, sign * millijoules / 1000)])

    def take_samples(self) -> Machine:
        """All that was read since the last time."""
        series, self._series = self._series, Series()
        unavailable, self._unavailable = self._unavailable, UnavailableLog()
        return Machine(
            span=Span(0, 0, self._interval, thinned=series.thinned),
            samples=series.samples(),
            tallies=series.tallies(),
            gpu_users=tuple(user for users in self._users.values() for user in users.take()),
            unavailable=unavailable.records(),
        )
