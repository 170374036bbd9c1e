"""What each cell left on the GPUs. It runs after every cell, so it asks as little as it can."""

from collections import deque
from concurrent import futures
from dataclasses import replace

from devexplorer.frameworks import imported_adapters
from devexplorer.model.identity import cuda_id, valid_text
from devexplorer.model.work import CellRun, Usage
from devexplorer.query.allocators import read_allocators
from devexplorer.query.contexts import Contexts
from devexplorer.query.gaps import Gaps
from devexplorer.query.kernel import initialised_driver
from devexplorer.query.machine import RECORDER, WAIT_SECONDS
from devexplorer.resolver.missing import Missing
from devexplorer.resolver.passive import driver_state

_KEPT_CELLS = 10_000
_LONGEST_SOURCE = 80
_CELL_WAIT_SECONDS = 0.1  # a healthy helper answers within a millisecond


class CellWatch:
    def __init__(self) -> None:
        self.runs: deque[CellRun] = deque(maxlen=_KEPT_CELLS)
        self.is_on = False
        self._usage: tuple[Usage, ...] = ()

    def start(self) -> None:
        if not self.is_on:
            futures.wait([RECORDER.submit("watch", uuids=[])], timeout=WAIT_SECONDS)
            self._usage = self._read()
            self.is_on = True

    def stop(self) -> None:
        if self.is_on and RECORDER.is_started():
            RECORDER.submit("unwatch")
        self.is_on = False

    def after_cell(self, number: int | None, source: str) -> CellRun:
        before, self._usage = self._usage, self._read()
        lines = (line.strip() for line in source.splitlines() if not line.startswith("%%"))
        first = valid_text(next(filter(None, lines), "")[:_LONGEST_SOURCE])
        self.runs.append(CellRun(number, first, before, self._usage))
        return self.runs[-1]

    def _read(self) -> tuple[Usage, ...]:
        if not driver_state().context_active:
            return ()
        with initialised_driver(Gaps()) as contexts:
            return self._read_contexts(contexts) if contexts else ()

    def _read_contexts(self, contexts: Contexts) -> tuple[Usage, ...]:
        last = {usage.place: usage for usage in self._usage}
        failed = {context.device for context in contexts.records if context.state == "failed"}
        usages = {}
        stale = {}  # the process's figure can only have changed if the card's did
        for device in (d for d in contexts.devices if d.ordinal in contexts.active):
            place, card = cuda_id(device.ordinal or 0), contexts.used_bytes.get(device.ordinal or 0)
            usages[place] = replace(last.get(place, Usage(place)), failed=place in failed)
            if card is not None and card != usages[place].card_bytes:
                usages[place] = replace(usages[place], card_bytes=card, process_bytes=None)
                stale[device.uuid or ""] = place
        asked = RECORDER.submit("watch", uuids=list(stale)) if stale else None
        pools = read_allocators(imported_adapters(), contexts, Gaps(), detailed=False).allocators
        for place in usages.keys() - failed:
            usages[place] = replace(
                usages[place],
                allocated_bytes=sum(pool.allocated_bytes for pool in pools if pool.device == place),
                reserved_bytes=sum(pool.reserved_bytes for pool in pools if pool.device == place),
            )
        if asked and futures.wait([asked], timeout=_CELL_WAIT_SECONDS).done:
            answer = asked.result()
            for sample in () if isinstance(answer, Missing) else answer.samples:
                place = stale[sample.device]  # with a context, zero means that it is not listed
                usages[place] = replace(
                    usages[place], process_bytes=sample.process_memory_bytes or None
                )
        return tuple(usages.values())


WATCH = CellWatch()
