"""The helper behind recordings and `%gpu watch`, apart so that no inventory delays a sample."""

import time

from devexplorer.ipc.guard import Guard
from devexplorer.model.identity import uuid_digits
from devexplorer.model.missing import Missing, known
from devexplorer.model.records import NVML, Machine, Unavailable
from devexplorer.query.nvml.cards import Card, find_cards
from devexplorer.query.nvml.processes import kernel_bytes
from devexplorer.query.nvml.sampler import Sampler
from devexplorer.resolver.nvml import Nvml

_STANDBY_SECONDS = 30.0


class Program:
    def __init__(self, guard: Guard) -> None:
        self._nvml = Nvml(guard)
        self._samplers: dict[int, Sampler] = {}
        self._watched: dict[str, Card] = {}

    def record(self, key: int, interval_seconds: float, first: bool, last: bool) -> Machine:
        """What was sampled since the last question. A restarted helper takes up any recording."""
        if key not in self._samplers:
            cards = find_cards(self._nvml)
            if isinstance(cards, Missing):
                return Machine(unavailable=(Unavailable(NVML, cards.reason, code=cards.code),))
            self._samplers[key] = Sampler(cards, interval_seconds)
            if not first:
                self._samplers[key].note_restart()
        sampler = self._samplers.pop(key) if last else self._samplers[key]
        if first or last:
            sampler.count_energy(-1 if first else 1)
            sampler.sample(last=last)
        return sampler.take_samples()

    def watch(self, uuids: list[str]) -> dict[str, int | None]:
        """The kernel's memory on each of these devices."""
        if not self._watched:
            cards = known(find_cards(self._nvml)) or ()
            self._watched = {uuid_digits(known(card.call("UUID")) or ""): card for card in cards}
        asked = ((uuid, self._watched.get(uuid_digits(uuid))) for uuid in uuids)
        return {uuid: known(kernel_bytes(card)) for uuid, card in asked if card}

    def unwatch(self) -> dict[str, None]:
        self._watched = {}
        return {}

    def between_questions(self) -> float | None:
        for sampler in self._samplers.values():
            if time.monotonic() >= sampler.due:
                sampler.sample()
        if not self._samplers:  # starting again would hold up a watched cell
            return _STANDBY_SECONDS if self._watched else None
        return max(min(s.due for s in self._samplers.values()) - time.monotonic(), 0.001)
