"""The causes that kept free memory from the step: fragments, a limit, pools and processes."""

import math
from collections.abc import Iterator

from devexplorer.analysis.memory.budget import Budget
from devexplorer.analysis.memory.causes.cause import Cause, Setting, clean_up
from devexplorer.analysis.memory.pools import (
    PREALLOCATING,
    before_importing,
    expand_segments,
    grow_on_demand,
    lift_limit,
)
from devexplorer.analysis.steps import FREE, Edit, Fix, FixStep, Note, Restart, SetVariable
from devexplorer.model.units import size, some

_LEAST_SHARE = 0.01  # of the cache or of the GPU


def fragmented(budget: Budget, setting: Setting) -> Iterator[Cause]:
    cached, pool = budget.fragments, budget.own_pool
    pins = [pin for pin in budget.failure.pins if pin.cached_bytes >= cached * _LEAST_SHARE]
    why, fix = "Only a whole segment can go back to the driver.", list(clean_up(budget))
    if not (pool and pool.expandable):
        expand = expand_segments(
            setting.torch_version, setting.vendor, is_windows=setting.is_windows
        )
        fix += [Note("This keeps new allocations from fragmenting:"), *expand] * bool(expand)
    if pins:
        names = some([f"`{pin.expression}`" for pin in pins], 3)
        held = size(sum(pin.bytes for pin in pins))
        why += f" The segments with that cache also hold the tensors of {names} ({held})."
        fix.append(
            Edit(
                f"To free those segments, move the tensors of {names} to the CPU, run %gpu free,"
                " and move them back. Or delete them, if you no longer need them."
            )
        )
    what = f"{size(cached)} is cached, but in pieces too small for the request"
    yield Cause("oom-fragmented", what, why, fix, cached)


def capped(budget: Budget, setting: Setting) -> Iterator[Cause]:
    limit, framework = budget.limit, budget.failure.figures.framework or ""
    if limit is None:
        return
    beyond = budget.allocated + budget.free + budget.fragments - budget.capacity
    if framework == "jax" and budget.own_pool:
        beyond = budget.own_pool.reserved_bytes + budget.free - limit
    if beyond < budget.failure.total_bytes * _LEAST_SHARE or budget.room + beyond < budget.request:
        return
    if is_jax := framework == "jax":
        share = math.floor(100 * (limit + beyond) / budget.failure.total_bytes) / 100 - 0.02
        fix = before_importing("jax", SetVariable("XLA_PYTHON_CLIENT_MEM_FRACTION", f"{share:.2f}"))
    else:
        fix = [lift_limit(framework, setting.vendor, setting.ordinal), *clean_up(budget)]
    what = f"{framework} reached its limit of {size(limit)}, and the card has room"
    why = f"Without the limit it could have {size(beyond)} more."
    yield Cause("oom-capped", what, why, fix, beyond, is_jax)


def other_frameworks(budget: Budget) -> Iterator[Cause]:
    for pool in (pool for pool in budget.failure.pools if pool is not budget.own_pool):
        name = pool.framework
        # TensorFlow does not tell the size of its pool.
        held = budget.unattributed if name == "tensorflow" else pool.cached_bytes
        fix: Fix = [FREE]
        if name in PREALLOCATING:
            fix = grow_on_demand(name)
        elif pool.releasable_bytes is not None:
            held = pool.releasable_bytes
        what = f"{name}'s pool has {size(held)} that it does not use"
        why = "Each framework keeps a pool of its own, which the others cannot draw on."
        yield Cause("oom-other-framework", what, why, fix, held, name in PREALLOCATING)


def other_process(budget: Budget, setting: Setting) -> Iterator[Cause]:
    other = budget.failure.neighbour
    if other is None or budget.failure.others_bytes is None:  # it may be this kernel itself
        return
    name = f"{other.notebook} (PID {other.pid})" if other.notebook else f"PID {other.pid}"
    step: FixStep
    if not other.is_own_user:
        step = Note(f"Ask {other.user or 'its owner'} to free it, or use another GPU.")
    elif other.notebook:
        step = Restart(
            f"Run %gpu free in {other.notebook}, or shut its kernel down if you are done with it."
        )
    else:
        kill = "taskkill /F /PID" if setting.is_windows else "kill"
        step = Restart("If you are done with that process, end it:", f"{kill} {other.pid}")
    why = "With that memory, the whole step would probably have fitted."
    what = f"another process, {name}, holds {size(other.bytes)}"
    yield Cause("oom-other-process", what, why, [step, *clean_up(budget)], other.bytes)
