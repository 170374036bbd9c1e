"""The frameworks' allocators, and the arrays that they hold memory for."""

import math
import time
from dataclasses import replace

from devexplorer.frameworks.base import Adapter, MemoryRecord
from devexplorer.model.errors import describe_error
from devexplorer.model.memory import HOST, Allocator, AllocatorStat, LiveArrays, Segment
from devexplorer.model.records import HOLDERS, Machine, Unavailable
from devexplorer.model.setup import Seed
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.query.kernel.contexts import Contexts, on_each_device
from devexplorer.query.kernel.memory.graph import TooLarge
from devexplorer.query.kernel.memory.scan import scan

_KEPT_ROWS = 50
_NOT_SEARCHED = Unavailable(HOLDERS, "they were not looked for; %gpu who names them")


def read_allocators(
    adapters: list[Adapter],
    contexts: Contexts | None,
    unavailable: UnavailableLog,
    *,
    detailed: bool = True,
) -> Machine:
    def read(adapter: Adapter, ordinal: int) -> list[MemoryRecord]:
        try:
            return list(adapter.read_allocator(ordinal, detailed=detailed))
        except Exception as error:  # noqa: BLE001 (a broken context, or an unfamiliar release)
            unavailable.add(
                f"{adapter.name} allocator", describe_error(error), adapter.place(ordinal)
            )
            return []

    records = on_each_device(adapters, contexts, read)
    return Machine(
        allocators=tuple(record for record in records if isinstance(record, Allocator)),
        allocator_stats=tuple(record for record in records if isinstance(record, AllocatorStat)),
        segments=tuple(record for record in records if isinstance(record, Segment)),
        seeds=tuple(record for record in records if isinstance(record, Seed)),
    )


def with_holders(kernel: Machine, budget: float = math.inf) -> Machine:
    """`kernel` with its largest holders, if following `budget` references finds them."""
    if not any(allocator.allocated_bytes for allocator in kernel.allocators):
        return kernel
    if not budget:
        return replace(kernel, unavailable=(*kernel.unavailable, _NOT_SEARCHED))
    try:
        found = scan(None, budget)
    except TooLarge:
        reason = "the kernel has too many objects for a quick look; %gpu who goes through them all"
    except Exception as error:  # noqa: BLE001 (the rest of the snapshot is still good)
        reason = describe_error(error)
    else:
        totals = {a.device: LiveArrays(a.device, time.time()) for a in kernel.allocators}
        totals |= {total.device: total for total in found.totals}
        return replace(
            kernel,
            live_arrays=tuple(totals.values()),
            holders=tuple(h for h in found.holders if h.device != HOST)[:_KEPT_ROWS],
            shares=tuple(found.shares[:_KEPT_ROWS]),
        )
    return replace(kernel, unavailable=(*kernel.unavailable, Unavailable(HOLDERS, reason)))


def keep_holders(kernel: Machine, earlier: Machine) -> Machine:
    """`kernel` with an earlier scan's findings, unless the allocators have moved on since."""
    before, now = ([pool.allocated_bytes for pool in m.allocators] for m in (earlier, kernel))
    unavailable = [unknown for unknown in earlier.unavailable if unknown.field == HOLDERS]
    if before != now:
        earlier = Machine()
        unavailable = [Unavailable(HOLDERS, "they changed in the last cells; Refresh looks again")]
    return replace(
        kernel,
        live_arrays=earlier.live_arrays,
        holders=earlier.holders,
        shares=earlier.shares,
        unavailable=(
            *(unknown for unknown in kernel.unavailable if unknown != _NOT_SEARCHED),
            *unavailable,
        ),
    )
