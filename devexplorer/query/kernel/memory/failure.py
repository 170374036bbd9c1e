"""What only the kernel knows of an out-of-memory error: its phase, and who held the memory."""

from dataclasses import replace
from typing import NamedTuple

from devexplorer.frameworks import imported_adapters
from devexplorer.model.failure import Group, Keeper, MemoryFailure, Pin, Step
from devexplorer.model.memory import LiveArrays
from devexplorer.model.records import Machine
from devexplorer.model.unavailable import GRAPHS
from devexplorer.model.variable_paths import as_typed
from devexplorer.query.kernel.memory.keepers import (
    find_keepers,
    find_pins,
    is_held_frozen,
    largest_group,
)
from devexplorer.query.kernel.memory.references import TooLarge
from devexplorer.query.kernel.memory.roots import has_readable_locals
from devexplorer.query.kernel.memory.scan import scan_for
from devexplorer.query.kernel.memory.search import Found
from devexplorer.query.kernel.memory.usage import Usage
from devexplorer.query.kernel.namespace import failed_calls
from devexplorer.query.kernel.state import SCAN_BUDGET


class _Holders(NamedTuple):
    step: Step
    keepers: list[Keeper]
    unused: Group | None
    pins: list[Pin]
    trainable_bytes: int


def with_kernel_facts(
    failure: MemoryFailure, error: BaseException, places: tuple[str, ...], pools: Machine
) -> MemoryFailure:
    """`failure` with the step and the holders. `places` are the kernel's names for its device."""
    calls = [(call.tb_frame, call.tb_lineno) for call in failed_calls(error)]
    frames = [frame for frame, _ in calls if has_readable_locals(frame)]
    progress = next(filter(None, (each.progress(frames) for each in imported_adapters())), None)
    usage = Usage(calls, progress.hooks if progress else ())
    step = Step(is_in_comprehension=usage.is_in_comprehension)
    if progress:
        step = replace(
            step,
            phase=progress.phase,
            share_done=progress.share_done,
            is_evaluating=progress.is_evaluating,
        )

    def extract(found: Found) -> _Holders:
        return _Holders(
            _with_optimizer(step, found, id(progress.optimizer)) if progress else step,
            [replace(k, use=usage.of(k.variable, k.path, k.function)) for k in find_keepers(found)],
            largest_group(found, lambda name: usage.of(name) in ("unused", "stale")),
            find_pins(found),
            sum(
                s.bytes for s in found.storages if s.role == "parameter" and s.best.ref.is_trainable
            ),
        )

    try:
        found, holders = scan_for(extract, places, pools, SCAN_BUDGET)
    except TooLarge:
        return replace(
            failure, step=step, problem="the kernel has too many objects for a quick search"
        )
    unread = (
        f"the {each.field} could not be read, since {each.reason}"
        for each in found.unavailable_about(GRAPHS)
    )
    key = failure.device
    return replace(
        failure,
        step=holders.step,
        problem=next(unread, None),
        arrays=replace(next(iter(found.live_arrays), LiveArrays(key, 0)), device=key),
        roles=tuple(replace(total, device=key) for total in found.roles),
        trainable_bytes=holders.trainable_bytes,
        keepers=tuple(holders.keepers),
        unused=holders.unused,
        pins=tuple(holders.pins),
    )


def _with_optimizer(step: Step, found: Found, key: int) -> Step:
    route = found.routes.get(key)
    if not (route and route.is_named and route.root.kind == "variable"):
        return step
    path = as_typed(route.path, route.root.path)
    return replace(step, optimizer=path, is_optimizer_fixed=is_held_frozen(found, key))
