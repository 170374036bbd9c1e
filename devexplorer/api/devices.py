"""Translates between the ways that users name a device, the kernel's `cuda:N`, and our labels."""

import operator
from collections.abc import Iterable
from typing import Any

from devexplorer.analysis.lookup import find_device
from devexplorer.frameworks import imported_adapters
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.identity import CUDA_PREFIX, HOST, XPU_PREFIX, is_device_place
from devexplorer.model.records import Device, Machine
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.model.vendors import device_prefix
from devexplorer.query.kernel.state import read_ordinals_only
from devexplorer.query.machine.reader import read_machine


def device_name(ref: Any, machine: Machine | None = None) -> str:
    """Any way to mean a device, as the text that `find_device` takes.

    A number is "cuda:N", unless all that `machine` numbers are XPUs.
    """
    if isinstance(ref, str):
        return ref
    unavailable = UnavailableLog()
    for adapter in imported_adapters(unavailable):
        if name := adapter.device_name(ref):
            return name
    if hasattr(type(ref), "__index__") and not isinstance(ref, bool):
        devices = machine.devices if machine else ()
        prefixes = {
            device_prefix(device.vendor) for device in devices if device.ordinal is not None
        }
        try:
            return (
                f"{XPU_PREFIX if prefixes == {XPU_PREFIX} else CUDA_PREFIX}:{operator.index(ref)}"
            )
        except TypeError:
            pass
    raise DevExplorerError(
        f"A {type(ref).__name__} does not name a device. "
        'Give "cuda:0", "GPU0", a UUID, a PCI address or a framework\'s device.'
        + "".join(f" {u.field} could not be asked ({u.reason})." for u in unavailable.records())
    )


def place_of(ref: object) -> str | None:
    """A `device` argument as "cpu", "cuda:N", "xpu:N" or the like. None stays None: every GPU."""
    return None if ref is None else places_of(ref, with_tiles=False)[0]


def places_of(ref: object, *, with_tiles: bool) -> tuple[str, ...]:
    """All that the kernel calls a device, or just the one place that `ref` spells out."""
    if device_name(ref).strip().lower() == HOST:
        return (HOST,)
    machine = read_machine(read_ordinals_only())
    device = find_device(machine, name := device_name(ref, machine))
    tiles = [d for d in machine.devices if d.parent == device.id and d.kind == "tile"]
    parts = (device, *tiles) if with_tiles else (device,)
    if places := tuple(place for part in parts for place in part.kernel_places()):
        return (name,) if name in places else places
    if tiles:
        labels = ", ".join(tile.label for tile in tiles)
        raise DevExplorerError(f"{device.label} is used through its tiles. Name one of {labels}.")
    reason = machine.reasons().get((device.id, "ordinal"))
    raise DevExplorerError(f"This kernel cannot use {device.label} ({reason}). Name another.")


def devices_at(places: Iterable[str]) -> dict[str, Device]:
    """The device behind each place. Places on the host alone start no helper."""
    if not any(map(is_device_place, places)):
        return {}
    devices = read_machine(read_ordinals_only()).devices
    return {place: device for device in devices for place in device.kernel_places()}
