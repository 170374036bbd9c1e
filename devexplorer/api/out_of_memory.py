"""Gathers the facts of the kernel's last out-of-memory error, once, for its note and the doctor."""

import sys
from dataclasses import replace

from devexplorer import log
from devexplorer.analysis.memory.failed_device import failure_on
from devexplorer.model.errors import chained_text
from devexplorer.model.failure import MemoryFailure
from devexplorer.model.records import Machine
from devexplorer.query.kernel.memory.failure import with_kernel_facts
from devexplorer.query.kernel.state import read_kernel
from devexplorer.query.machine.reader import read_machine
from devexplorer.reports.out_of_memory import read_figures

# The last error that was examined, and what was found. Holding the error would hold its tensors.
_examined: dict[tuple[int, int], Machine | None] = {}


def examine_error(error: BaseException, cell: int | None = None) -> Machine | None:
    """The machine just after an error, with its `memory_failure`; None for any other error."""
    key = _key(error)
    _examined.clear()
    _examined[key] = None
    if (figures := read_figures(chained_text(error))) is None:
        return None
    kernel = read_kernel(explicit=False, scan_budget=0)
    machine = read_machine(kernel)
    if (failure := failure_on(machine, figures)) is None:
        return None
    places = next(d for d in machine.devices if d.id == failure.device).kernel_places()
    failure = with_kernel_facts(replace(failure, cell=cell), error, places, kernel)
    _examined[key] = machine = replace(machine, memory_failure=failure)
    return machine


def last_failure() -> MemoryFailure | None:
    """The kernel's last error, if it was for lack of GPU memory and no release has followed."""
    if not isinstance(error := vars(sys).get("last_value"), BaseException):
        return None
    try:
        machine = _examined[key] if (key := _key(error)) in _examined else examine_error(error)
    except Exception as problem:  # noqa: BLE001 (an error's text is the user's own code)
        log.caught(problem, "examining the last error")
        return None
    return machine.memory_failure if machine else None


def forget_failure() -> None:
    """After a release, the last error's finding no longer says how things stand."""
    _examined.clear()
    if isinstance(error := vars(sys).get("last_value"), BaseException):
        _examined[_key(error)] = None


def with_failure(machine: Machine, failure: MemoryFailure | None) -> Machine:
    is_known = failure is not None and failure.device in machine.labels()
    return replace(machine, memory_failure=failure) if is_known else machine


def _key(error: BaseException) -> tuple[int, int]:
    return id(error), id(error.__traceback__)
