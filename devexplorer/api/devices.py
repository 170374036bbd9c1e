"""Converts a user's `device` argument to this process's `cuda:N` and to our labels."""

import operator
from collections.abc import Iterable
from contextlib import suppress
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
    """Convert any reference to a device into the text that `find_device` takes.

    A number N means "cuda:N", or "xpu:N" if `machine` has only XPUs.
    """
    if isinstance(ref, str):
        return ref
    unavailable = UnavailableLog()
    for adapter in imported_adapters(unavailable):
        if name := adapter.device_name(ref):
            return name
    if hasattr(type(ref), "__index__") and not isinstance(ref, bool):
        devices = machine.devices if machine else ()
        prefixes = {device_prefix(d.vendor) for d in devices if d.ordinal is not None}
        prefix = XPU_PREFIX if prefixes == {XPU_PREFIX} else CUDA_PREFIX
        with suppress(TypeError):
            return f"{prefix}:{operator.index(ref)}"
    raise DevExplorerError(
        f"Expected a device, not {type(ref).__name__}. "
        'Pass "cuda:0", "GPU0", a UUID, a PCI address or an object such as a `torch.device`.'
        + "".join(f" {u.field} could not be checked ({u.reason})." for u in unavailable.records())
    )


def place_of(ref: object) -> str | None:
    """A `device` argument as "cpu", "cuda:N", "xpu:N" or the like. None stays None: every GPU."""
    return None if ref is None else places_of(ref, with_tiles=False)[0]


def places_of(ref: object, *, with_tiles: bool) -> tuple[str, ...]:
    """All of this process's names for a device, or only `ref` if that is one of them."""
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
        raise DevExplorerError(f"{device.label} is split into tiles. Use one of {labels}.")
    reason = machine.reasons().get((device.id, "ordinal"))
    raise DevExplorerError(f"This process cannot use {device.label} ({reason}). Pick another GPU.")


def devices_at(places: Iterable[str]) -> dict[str, Device]:
    """The device for each place. No helper process starts if all places are on the host."""
    if not any(map(is_device_place, places)):
        return {}
    devices = read_machine(read_ordinals_only()).devices
    return {place: device for device in devices for place in device.kernel_places()}
