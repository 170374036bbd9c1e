"""`dx.snapshot()` and `dx.device()`: this machine, now."""

from typing import TYPE_CHECKING, Any

from devexplorer.analysis.fleet import flat
from devexplorer.analysis.lookup import find_device
from devexplorer.api.devices import device_name
from devexplorer.api.last_error import last_failure, with_failure
from devexplorer.api.snapshot import Snapshot, machine_of
from devexplorer.model.errors import DevExplorerError
from devexplorer.query.kernel.state import SCAN_BUDGET, read_ordinals_only, read_this_process
from devexplorer.query.machine.reader import WAIT_SECONDS, read_machine

if TYPE_CHECKING:
    import pandas as pd


def snapshot(*, wait_seconds: float = WAIT_SECONDS, holders: bool = True) -> Snapshot:
    """Return a snapshot of this machine's GPUs and this process. Without a GPU, tables are empty.

    This does not initialize CUDA or create a context. If only one of NVML and CUDA has answered
    after `wait_seconds`, the other's values are unknown, and `unavailable` says why.
    `holders=False` skips the search for the variables that hold GPU memory, which can be slow.
    `transfers` has the latest results of `measure` in this process.

    >>> dx.snapshot().source
    'This machine'
    """
    kernel = read_this_process(scan_budget=SCAN_BUDGET if holders else 0)
    machine = read_machine(kernel, checked_wait(wait_seconds))
    return Snapshot(with_failure(machine, last_failure() if holders else None))


def checked_wait(seconds: float) -> float:
    if not isinstance(seconds, int | float) or not 0 <= seconds <= 3600:
        raise DevExplorerError(f"The wait must be between 0 and 3600 seconds, not {seconds!r}.")
    return seconds


def device(ref: object, source: Snapshot | None = None) -> "pd.Series[Any]":
    """Return one device's row of `devices`, from this machine or from the snapshot `source`.

    `ref` can be "cuda:0" (or 0), "GPU0", a UUID or a prefix of one, a PCI address, or a device
    object from torch, CuPy, JAX, Numba or cuda.core.

    >>> dx.device("cuda:0", dx.demo("h100"))["name"]
    'NVIDIA H100 80GB HBM3'
    """
    device_name(ref)  # rejects an invalid name before any helper starts
    source = Snapshot(read_machine(read_ordinals_only())) if source is None else source
    machine = flat(machine_of(source))
    label = find_device(machine, device_name(ref, machine)).label
    row: pd.Series[Any] = source.devices.astype(object).loc[label]  # type: ignore[assignment]
    return row
