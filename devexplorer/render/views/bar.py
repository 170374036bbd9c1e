"""What the bar shows for each device that the notebook process can use."""

from dataclasses import replace

from devexplorer.analysis.lookup import why_no_devices
from devexplorer.analysis.memory.breakdown import THIS_PROCESS
from devexplorer.model.records import Device, Machine
from devexplorer.render.formatting import in_order
from devexplorer.render.views import overview
from devexplorer.render.views.problems import problems


def usable(machine: Machine) -> list[Device]:
    """The devices that have a number such as `cuda:0`. If none has, all that are not hidden."""
    devices = in_order(machine).devices
    numbered = [device for device in devices if device.ordinal is not None]
    return numbered or [device for device in devices if not device.hidden]


def lines(machine: Machine) -> list[tuple[overview.Row, int | None]]:
    """Each usable device's row, with the bytes that this process holds on that device."""
    return [(row, _own_bytes(machine, row)) for row in overview.rows(machine, usable(machine))]


def _own_bytes(machine: Machine, row: overview.Row) -> int | None:
    origins = {process.origin for process in machine.processes if process.device == row.device.id}
    # In a container, the running cell may have just created a context, listed under the host's PID.
    if "this kernel" not in origins and (not machine.kernel or origins - {"this machine"}):
        return None
    return next(part.bytes for part in row.slices if part.part == THIS_PROCESS)


def problems_of(machine: Machine) -> list[str]:
    """What is broken, leaving out the devices that are hidden from this process."""
    hidden = {device.id for device in machine.devices if device.hidden}
    own = tuple(unknown for unknown in machine.unavailable if unknown.device not in hidden)
    return problems(replace(machine, unavailable=own))


def why_empty(machine: Machine) -> str:
    if machine.members:
        return "The bar shows one host, and this is a cluster. Pass `snapshot.host(name)` instead."
    if machine.devices:
        return "Every GPU is hidden from this process. Run `%gpu doctor` to see why."
    return why_no_devices(machine)
