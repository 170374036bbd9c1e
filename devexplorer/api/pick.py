"""Choosing GPUs."""

import os

from devexplorer.analysis.doctor.finding import since
from devexplorer.analysis.pick import pick as choose
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.records import Device, Machine
from devexplorer.model.states import DRIVER_INITIALIZED
from devexplorer.model.units import size
from devexplorer.query.kernel.state import read_this_process
from devexplorer.query.machine.reader import read_machine
from devexplorer.render.formatting import cuda_name
from devexplorer.resolver.variables import VISIBLE_DEVICES, cuda_variables

# Maps the value that `%gpu pick` set to the one before it, so that a second pick sees every GPU.
_allocation_before: dict[str | None, str | None] = {}


def pick(n: int = 1, *, min_free_bytes: float = 0) -> list[str]:
    """Return the UUIDs of the `n` usable GPUs that have the most free memory.

    Among GPUs with similar free memory, those with the fastest links to each other are chosen. This
    function changes nothing; `%gpu pick` also sets `CUDA_VISIBLE_DEVICES`.

    >>> try:
    ...     dx.pick(1000)
    ... except dx.DevExplorerError:
    ...     print("too few")
    too few
    """
    return [device.uuid or "" for device in _choose(n, min_free_bytes)[1]]


def _allocation() -> str | None:
    value = cuda_variables()[VISIBLE_DEVICES]
    return _allocation_before.get(value, value)


def _choose(n: int, min_free_bytes: float) -> tuple[Machine, list[Device]]:
    if type(n) is not int or n < 1:
        raise DevExplorerError(f"The number of GPUs must be a positive integer, not {n!r}.")
    if not isinstance(min_free_bytes, int | float) or not 0 <= min_free_bytes < 2**63:
        raise DevExplorerError(f"min_free_bytes must be a number of bytes, not {min_free_bytes!r}.")
    kernel = read_this_process(scan_budget=0)
    allocation = (kernel.setup and kernel.setup.allocation) or _allocation()
    machine = read_machine(kernel, overrides={VISIBLE_DEVICES: allocation})
    return machine, choose(machine, n, int(min_free_bytes))


def pick_and_set(n: int, min_free_bytes: float) -> str:
    """Set `CUDA_VISIBLE_DEVICES`, and return a message that lists the chosen GPUs."""
    machine, chosen = _choose(n, min_free_bytes)
    if machine.cuda_initialized():
        when = since(machine, DRIVER_INITIALIZED) or " already"
        names = ", ".join(map(cuda_name, chosen))
        raise DevExplorerError(
            f"Too late to set {VISIBLE_DEVICES}: CUDA has been initialized{when}. Restart the"
            f" kernel and run %gpu pick first, or use {names} in your code."
        )
    value, before = ",".join(device.uuid or "" for device in chosen), _allocation()
    _allocation_before.clear()
    _allocation_before[value] = before
    os.environ[VISIBLE_DEVICES] = value
    lines = [
        f"cuda:{ordinal} is {d.label}: {d.name}, {size(d.telemetry.memory_free_bytes)} free"
        for ordinal, d in enumerate(chosen)
    ]
    return "\n".join([*lines, f"Set {VISIBLE_DEVICES}={value}"])
