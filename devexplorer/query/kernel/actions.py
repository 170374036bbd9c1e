"""Carries out `dx.actions`, each through the framework that owns the state being changed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from devexplorer.frameworks import imported_adapters
from devexplorer.frameworks.base import Adapter
from devexplorer.frameworks.inert import is_a
from devexplorer.model.errors import DevExplorerError, describe_error
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.query.kernel.contexts import on_each_device
from devexplorer.query.kernel.memory.allocators import read_allocators
from devexplorer.query.kernel.state import initialized_driver


class ActionResult(NamedTuple):
    """What one framework did on one device."""

    place: str
    framework: str
    figures: tuple[int | None, ...] = ()


def perform(action: str, place: str | None, skipped: UnavailableLog) -> list[ActionResult]:
    """Run one of the adapters' `actions`. Each result's figure is the number of bytes released.

    A framework whose actions cannot be read is skipped, and recorded in `skipped`.
    """

    def act(adapter: Adapter, ordinal: int) -> tuple[()] | None:
        if (function := adapter.actions(ordinal).get(action)) is None:
            return None
        function()
        return ()

    def all_reserved() -> dict[tuple[str, str], int]:
        """Read every device, since PyTorch empties the caches of all its devices at once."""
        with initialized_driver(unavailable) as contexts:
            adapters = imported_adapters(unavailable)
            pools = read_allocators(adapters, contexts, detailed=False).allocators
        return {(pool.device, pool.framework): pool.reserved_bytes for pool in pools}

    def freed(result: ActionResult) -> int | None:
        key = (result.place, result.framework)
        if key not in before and any(u.device == result.place for u in unavailable.records()):
            return None
        return max(before.get(key, 0) - after.get(key, 0), 0)

    what, unavailable = action.replace("_", " "), UnavailableLog()
    before = all_reserved()
    acted = _on_each_device(imported_adapters(skipped), place, what, act)
    after = all_reserved()
    return [result._replace(figures=(freed(result),)) for result in acted]


def plan_caches(
    place: str | None, *, limit: int | None = None, clear: bool = False
) -> list[ActionResult]:
    """Read, limit or clear the cuFFT plans. The figures are the new plan count and limit."""

    def act(adapter: Adapter, ordinal: int) -> tuple[int, int] | None:
        if (cache := adapter.plan_cache(ordinal)) and limit is not None:
            cache.limit(limit)
        if cache and clear:
            cache.clear()
        after = adapter.plan_cache(ordinal)
        return (after.plans, after.max_plans) if after else None

    return _on_each_device(imported_adapters(), place, "read its cuFFT plans", act)


def set_device(place: str) -> list[ActionResult]:
    done = []
    prefix, _, ordinal = place.partition(":")
    for adapter in imported_adapters():
        with _explained(adapter, f"set the current device to {place}"):
            is_its_own = adapter.device_prefix == prefix and ordinal.isdecimal()
            if is_its_own and adapter.set_device(int(ordinal)):
                done.append(ActionResult(place, adapter.name))
    if not done:
        raise DevExplorerError(f"No imported framework can use {place!r}. Import torch or cupy.")
    return done


def set_stream(stream: object) -> None:
    for adapter in imported_adapters():
        with _explained(adapter, "set the current stream"):
            if is_a(type(stream), *adapter.stream_types()) and adapter.set_stream(stream):
                return
    kind = type(stream).__name__
    raise DevExplorerError(f"stream must be a PyTorch or CuPy stream, not {kind}.")


def _on_each_device(
    adapters: list[Adapter],
    place: str | None,
    what: str,
    act: Callable[[Adapter, int], tuple[int, ...] | None],
) -> list[ActionResult]:
    """Run `act` for every framework and device, and only then raise the first failure."""
    failures = []

    def work(adapter: Adapter, ordinal: int) -> Iterator[ActionResult]:
        if place not in (None, here := adapter.place(ordinal)):
            return
        try:
            with _explained(adapter, f"{what} on {here}"):
                figures = act(adapter, ordinal)
        except DevExplorerError as error:
            failures.append(error)
        else:
            if figures is not None:
                yield ActionResult(here, adapter.name, figures)

    with initialized_driver(UnavailableLog()) as contexts:
        done = on_each_device(adapters, contexts, work, to_change=True)
    if failures:
        raise failures[0]
    return done


@contextmanager
def _explained(adapter: Adapter, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each framework has errors of its own
        raise DevExplorerError(
            f"{adapter.name} could not {what} ({describe_error(error)}). "
            "If the Streams tab shows a failed context, restart the kernel."
        ) from error
