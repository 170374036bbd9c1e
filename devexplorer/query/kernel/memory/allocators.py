"""The frameworks' allocators, and the arrays that they hold memory for."""

import math
import time
from collections.abc import Iterable
from dataclasses import replace

from devexplorer import log
from devexplorer.frameworks.base import Adapter
from devexplorer.model.identity import HOST
from devexplorer.model.memory import LiveArrays
from devexplorer.model.missing import Cause
from devexplorer.model.records import Machine, machine_with
from devexplorer.model.unavailable import ARRAYS, GRAPHS, HOLDERS, Unavailable
from devexplorer.query.kernel.contexts import Contexts, on_each_device
from devexplorer.query.kernel.memory.references import TooLarge
from devexplorer.query.kernel.memory.scan import scan

_KEPT_ROWS = 50
_NOT_SEARCHED = Unavailable(
    HOLDERS, "they were not searched for; %gpu who names them", cause=Cause.NOT_SEARCHED
)


def read_allocators(
    adapters: list[Adapter], contexts: Contexts | None, *, detailed: bool = True
) -> Machine:
    """A machine with only what the adapters tell of their allocators."""

    def read(adapter: Adapter, ordinal: int) -> Iterable[object]:
        return adapter.read_allocator(ordinal, detailed=detailed)

    return machine_with(on_each_device(adapters, contexts, read))


def with_holders(kernel: Machine, budget: float = math.inf) -> Machine:
    """`kernel` with its largest holders, if following `budget` references finds them."""
    if not any(allocator.allocated_bytes for allocator in kernel.allocators):
        return kernel
    if not budget:
        return replace(kernel, unavailable=(*kernel.unavailable, _NOT_SEARCHED))
    try:
        found = scan(None, kernel, budget)
    except TooLarge:
        reason = "the kernel has too many objects for a quick search; %gpu who searches them all"
    except Exception as error:  # noqa: BLE001 (the rest of the snapshot is still good)
        reason = log.caught(error, "the search for holders")
    else:
        totals = {a.device: LiveArrays(a.device, time.time()) for a in kernel.allocators}
        totals |= {total.device: total for total in found.live_arrays}
        return replace(
            kernel,
            live_arrays=tuple(totals.values()),
            holders=tuple(h for h in found.holders if h.device != HOST)[:_KEPT_ROWS],
            shares=found.shares[:_KEPT_ROWS],
            roles=found.roles,
            unavailable=(*kernel.unavailable, *found.unavailable),
        )
    return replace(kernel, unavailable=(*kernel.unavailable, Unavailable(HOLDERS, reason)))


def keep_holders(kernel: Machine, earlier: Machine) -> Machine:
    """`kernel` with an earlier scan's findings, unless the allocators have moved on since."""
    before, now = ([pool.allocated_bytes for pool in m.allocators] for m in (earlier, kernel))
    unavailable = earlier.unavailable_about(HOLDERS, ARRAYS, GRAPHS)
    if before != now:
        earlier = Machine()
        unavailable = [
            Unavailable(HOLDERS, "they changed in the last cells; Refresh searches again")
        ]
    return replace(
        kernel,
        live_arrays=earlier.live_arrays,
        holders=earlier.holders,
        shares=earlier.shares,
        roles=earlier.roles,
        unavailable=(
            *(unknown for unknown in kernel.unavailable if unknown.cause != Cause.NOT_SEARCHED),
            *unavailable,
        ),
    )
