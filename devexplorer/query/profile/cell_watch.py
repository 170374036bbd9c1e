"""What each cell left on the GPUs. It runs after every cell, so it asks as little as it can."""

from collections import deque
from dataclasses import replace

from devexplorer.frameworks import imported_adapters
from devexplorer.ipc.waiting import wait
from devexplorer.model.missing import known
from devexplorer.model.secrets import code_without_secrets
from devexplorer.model.text import valid_text
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.model.work import CellRun, Usage
from devexplorer.query.common import requests
from devexplorer.query.kernel.contexts import Contexts
from devexplorer.query.kernel.memory.allocators import read_allocators
from devexplorer.query.kernel.state import initialized_driver
from devexplorer.query.machine.helpers import RECORDER
from devexplorer.query.machine.reader import WAIT_SECONDS
from devexplorer.resolver.passive import driver_state

_KEPT_CELLS = 10_000
_LONGEST_SOURCE = 80
_LONGEST_MASKED = 4000  # a line may hold megabytes of data
_CELL_WAIT_SECONDS = 0.1  # a healthy helper takes a millisecond


class CellWatch:
    def __init__(self) -> None:
        self.runs: deque[CellRun] = deque(maxlen=_KEPT_CELLS)
        self.is_on = False
        self._unanswered: set[str] = set()
        self._usage: tuple[Usage, ...] = ()

    def start(self) -> None:
        if not self.is_on:
            wait([RECORDER.submit(requests.ReadClientBytes(uuids=[]))], WAIT_SECONDS)
            self._usage = self._read()
            self.is_on = True

    def stop(self) -> None:
        if self.is_on and RECORDER.is_started():
            RECORDER.submit(requests.StopWatching())
        self.is_on = False

    def after_cell(self, number: int | None, source: str) -> CellRun:
        before, self._usage = self._usage, self._read()
        lines = (line.strip() for line in source.splitlines() if not line.startswith("%%"))
        # Masked before it is cut, since the start of a secret may no longer look like one.
        first = code_without_secrets(next(filter(None, lines), "")[:_LONGEST_MASKED])
        self.runs.append(CellRun(number, valid_text(first[:_LONGEST_SOURCE]), before, self._usage))
        return self.runs[-1]

    def _read(self) -> tuple[Usage, ...]:
        # With no contexts given, these are the allocators on other vendors' devices.
        others = _allocators_by_place(None)
        return *self._read_cuda(), *others.values()

    def _read_cuda(self) -> tuple[Usage, ...]:
        if not driver_state().context_active:
            return ()
        with initialized_driver(UnavailableLog()) as contexts:
            if contexts is None:
                return ()
            allocators = _allocators_by_place(contexts)
        last = {usage.place: usage for usage in self._usage}
        usages, unexplained = {}, {}
        for device, context in zip(contexts.devices, contexts.records, strict=True):
            place, before = context.device, last.get(context.device)
            if context.state == "failed":
                usages[place] = replace(before or Usage(place, 0, 0, None), failed=True)
            elif context.state == "active":
                now = replace(
                    allocators.get(place, Usage(place, 0, 0, None)),
                    card_bytes=contexts.used_bytes.get(device.ordinal or 0),
                )
                if (
                    before
                    and place not in self._unanswered
                    and (growth := _explained_growth(before, now)) is not None
                ):
                    now = replace(
                        now, process_bytes=before.process_bytes and before.process_bytes + growth
                    )
                else:
                    unexplained[device.uuid or ""] = place
                usages[place] = now
        answers = _process_bytes(list(unexplained))
        self._unanswered = {place for uuid, place in unexplained.items() if uuid not in answers}
        for uuid, size in answers.items():
            usages[unexplained[uuid]] = replace(usages[unexplained[uuid]], process_bytes=size)
        return tuple(usages.values())


def _allocators_by_place(contexts: Contexts | None) -> dict[str, Usage]:
    """The allocators' sums, which are unknown on a device where one could not be read."""
    unavailable = UnavailableLog()
    pools = read_allocators(imported_adapters(unavailable), contexts, detailed=False).allocators
    usages = {}
    for place in dict.fromkeys(pool.device for pool in pools):
        here = [pool for pool in pools if pool.device == place]
        sizes = sum(p.allocated_bytes for p in here), sum(p.reserved_bytes for p in here)
        usages[place] = Usage(place, *sizes, None)
    for unknown in unavailable.records():
        if unknown.device:
            problem = f"the {unknown.field} could not be read: {unknown.reason}"
            usages[unknown.device] = Usage(unknown.device, None, None, None, problem=problem)
    return usages


def _explained_growth(before: Usage, now: Usage) -> int | None:
    """The process's growth, if the whole GPU's usage grew exactly as the allocators did."""
    if before.card_bytes is None or now.card_bytes is None:
        return None
    if before.reserved_bytes is None or now.reserved_bytes is None:
        return None
    growth = now.reserved_bytes - before.reserved_bytes
    return growth if now.card_bytes - before.card_bytes == growth else None


def _process_bytes(uuids: list[str]) -> dict[str, int | None]:
    """This process's memory by UUID, on the devices for which the helper answers in time."""
    if not uuids:
        return {}
    try:
        asked = RECORDER.submit(requests.ReadClientBytes(uuids=uuids))
        sizes = known(asked.result(_CELL_WAIT_SECONDS)) or {}
    except TimeoutError:
        return {}
    # With a context, zero means that the driver does not list the process.
    return {uuid: sizes[uuid] or None for uuid in uuids if uuid in sizes}


WATCH = CellWatch()
