"""Between the ways that users name a device, the kernel's `cuda:N`, and our labels."""

import operator
from collections.abc import Iterable
from typing import Any

from devexplorer.analysis.lookup import find_device
from devexplorer.frameworks import imported_adapters
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.identity import cuda_id, is_device_place
from devexplorer.model.memory import HOST
from devexplorer.model.records import Device
from devexplorer.query.kernel import read_ordinals_only
from devexplorer.query.machine import read_machine


def device_name(ref: Any) -> str:
    """Any way to mean a device, as the text that `find_device` takes."""
    if isinstance(ref, str):
        return ref
    for adapter in imported_adapters():
        if name := adapter.device_name(ref):
            return name
    if hasattr(type(ref), "__index__") and not isinstance(ref, bool):
        try:
            return cuda_id(operator.index(ref))
        except TypeError:
            pass
    raise DevExplorerError(
        f"A {type(ref).__name__} does not name a device. "
        'Give "cuda:0", "GPU0", a UUID, a PCI address or a framework\'s device.'
    )


def place_of(ref: object) -> str | None:
    """A `device` argument as "cpu", "cuda:N", "xpu:N" or the like. None stays None: every GPU."""
    if ref is None:
        return None
    if (name := device_name(ref)).strip().lower() == HOST:
        return HOST
    machine = read_machine(read_ordinals_only())
    device = find_device(machine, name)
    if not (places := device.kernel_places()):
        reason = machine.reasons().get((device.id, "ordinal"))
        raise DevExplorerError(f"This kernel cannot use {device.label} ({reason}). Name another.")
    return name if name in places else places[0]


def devices_at(places: Iterable[str]) -> dict[str, Device]:
    """The device behind each place. Places on the host alone start no helper."""
    if not any(map(is_device_place, places)):
        return {}
    devices = read_machine(read_ordinals_only()).devices
    return {place: device for device in devices for place in device.kernel_places()}
