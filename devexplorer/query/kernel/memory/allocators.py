"""Reads the frameworks' allocators, and adds the holders of their memory to a snapshot."""

import math
import time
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
    HOLDERS, "they were not searched for. Run %gpu who to list them", cause=Cause.NOT_SEARCHED
)


def read_allocators(
    adapters: list[Adapter], contexts: Contexts | None, *, detailed: bool = True
) -> Machine:
    """A `Machine` with only the allocators' records."""
    found = on_each_device(adapters, contexts, lambda a, n: a.read_allocator(n, detailed=detailed))
    return machine_with(found)


def with_holders(kernel: Machine, budget: float = math.inf) -> Machine:
    """Add the largest holders, if they can be found by following at most `budget` references."""
    if not any(allocator.allocated_bytes for allocator in kernel.allocators):
        return kernel
    if not budget:
        return replace(kernel, unavailable=(*kernel.unavailable, _NOT_SEARCHED))
    try:
        found = scan(None, kernel, budget)
    except TooLarge:
        reason = "there are too many objects for a quick search. Run %gpu who for a full search"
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
    """Reuse the holders from an earlier scan, unless the allocated bytes have changed since."""
    before, now = ([pool.allocated_bytes for pool in m.allocators] for m in (earlier, kernel))
    unavailable = earlier.unavailable_about(HOLDERS, ARRAYS, GRAPHS)
    if before != now:
        earlier = Machine()
        unavailable = [Unavailable(HOLDERS, "memory use has changed. Click Refresh to update")]
    others = (unknown for unknown in kernel.unavailable if unknown.cause != Cause.NOT_SEARCHED)
    return replace(
        kernel,
        live_arrays=earlier.live_arrays,
        holders=earlier.holders,
        shares=earlier.shares,
        roles=earlier.roles,
        unavailable=(*others, *unavailable),
    )
