"""`dx.actions`: functions that change GPU state, each through the framework that owns that state.

They act on `device`, or by default on every GPU where this process has a context. Each returns a
table of what was done. The examples need PyTorch on a GPU; without one, the table is empty:

>>> len(dx.actions.empty_cache("cpu"))
0
"""

import warnings
from typing import TYPE_CHECKING

from devexplorer.api.devices import devices_at, place_of
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.text import printable_lines
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.query.kernel import actions

if TYPE_CHECKING:
    from collections.abc import Sequence

    import pandas as pd

__all__ = [
    "clear_fft_plan_cache",
    "empty_cache",
    "fft_plan_cache",
    "limit_fft_plan_cache",
    "reset_accumulated_stats",
    "reset_peak_stats",
    "set_device",
    "set_stream",
    "synchronize",
]


def synchronize(device: object = None) -> "pd.DataFrame":
    """Wait until the device has finished all queued work.

    >>> dx.actions.synchronize("cuda:0")  # doctest: +SKIP
      device framework
    0   GPU0     torch
    """
    return _perform("synchronize", device)


def empty_cache(device: object = None) -> "pd.DataFrame":
    """Release cached memory to the driver. PyTorch does this on all its devices at once.

    >>> torch.empty(2**30, dtype=torch.uint8, device="cuda").numel()  # doctest: +SKIP
    1073741824
    >>> dx.actions.empty_cache()  # doctest: +SKIP
      device framework  freed_bytes
    0   GPU0     torch   1073741824
    """
    return _perform("empty_cache", device, "freed_bytes")


def reset_peak_stats(device: object = None) -> "pd.DataFrame":
    """Reset PyTorch's peak memory statistics to the current values.

    >>> done = dx.actions.reset_peak_stats()  # doctest: +SKIP
    >>> torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()  # doctest: +SKIP
    True
    """
    return _perform("reset_peak_stats", device)


def reset_accumulated_stats(device: object = None) -> "pd.DataFrame":
    """Reset PyTorch's running totals of allocated and freed bytes to zero.

    >>> done = dx.actions.reset_accumulated_stats()  # doctest: +SKIP
    >>> torch.cuda.memory_stats()["allocated_bytes.all.freed"]  # doctest: +SKIP
    0
    """
    return _perform("reset_accumulated_stats", device)


def fft_plan_cache(device: object = None) -> "pd.DataFrame":
    """Return the number of cuFFT plans that PyTorch and CuPy have cached, and their limits.

    >>> spectrum = torch.fft.fft(torch.ones(64, device="cuda"))  # doctest: +SKIP
    >>> dx.actions.fft_plan_cache()["plans"].tolist()  # doctest: +SKIP
    [1]
    """
    return _table(actions.plan_caches(place_of(device)), "plans", "max_plans")


def limit_fft_plan_cache(max_plans: int, device: object = None) -> "pd.DataFrame":
    """Limit the cuFFT plan cache to `max_plans` plans.

    >>> dx.actions.limit_fft_plan_cache(8)["max_plans"].tolist()  # doctest: +SKIP
    [8]
    """
    if type(max_plans) is not int or not 0 <= max_plans < 2**31:
        raise DevExplorerError(f"max_plans must be an integer of 0 or more, not {max_plans!r}.")
    return _table(actions.plan_caches(place_of(device), limit=max_plans), "plans", "max_plans")


def clear_fft_plan_cache(device: object = None) -> "pd.DataFrame":
    """Clear the cuFFT plan cache.

    >>> dx.actions.clear_fft_plan_cache()["plans"].tolist()  # doctest: +SKIP
    [0]
    """
    return _table(actions.plan_caches(place_of(device), clear=True), "plans", "max_plans")


def set_device(device: object) -> "pd.DataFrame":
    """Set this thread's current device in PyTorch and CuPy. This creates a context on it.

    >>> dx.actions.set_device("cuda:0")  # doctest: +SKIP
    """
    return _table(actions.set_device(place_of(device) or ""))


def set_stream(stream: object) -> None:
    """Set this thread's current stream, in the framework that the stream belongs to.

    >>> dx.actions.set_stream(torch.cuda.Stream())  # doctest: +SKIP
    """
    actions.set_stream(stream)


def _perform(action: str, device: object, *columns: str) -> "pd.DataFrame":
    from devexplorer.render.formatting import unreadable

    skipped = UnavailableLog()
    table = _table(actions.perform(action, place_of(device), skipped), *columns)
    for unknown in skipped.records():
        message = printable_lines(f"{unreadable(unknown)} That framework was skipped.")
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return table


def _table(done: "Sequence[actions.ActionResult]", *columns: str) -> "pd.DataFrame":
    from devexplorer.render.tables import snapshot as tables

    labels = {place: device.label for place, device in devices_at(d.place for d in done).items()}
    rows = [(labels.get(d.place, d.place), d.framework, *d.figures[: len(columns)]) for d in done]
    return tables.outcomes(rows, columns)
