"""The devices of torch's XPU and ROCm builds: read in a helper until this process uses them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import permutations
from types import ModuleType
from typing import Any

from devexplorer.model.errors import describe_error
from devexplorer.model.identity import XPU_PREFIX, pci_address
from devexplorer.model.records import Context, Device, Link, Machine, Property, Telemetry
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.model.vendors import AMD, INTEL, VENDORS
from devexplorer.model.xpu import xpu_property

_NOT_IN_USE = "asking ROCm would create a context on a GPU that this process does not use"


def read_torch_devices(module: ModuleType, prefix: str, used: list[int] | None) -> Machine:
    """The devices of `torch.xpu` or `torch.cuda`, with ids such as "xpu:0". This initializes it.

    `used` are the ordinals that the user's process has worked on, and None in a helper.
    """
    unavailable, is_xpu = UnavailableLog(), prefix == XPU_PREFIX
    places = {ordinal: f"{prefix}:{ordinal}" for ordinal in range(module.device_count())}
    current = None if used is None else module.current_device()
    devices, properties, contexts = [], [], []
    for ordinal, place in places.items():
        values = _properties(module.get_device_properties, ordinal)
        is_used = ordinal in (used or ())
        memory = _memory(module, ordinal) if is_xpu or is_used else _NOT_IN_USE
        if isinstance(memory, str):
            for field in ("memory_used_bytes", "memory_free_bytes"):
                unavailable.add(field, memory, place)
            memory = Telemetry(memory_total_bytes=values.get("total_memory"))
        devices.append(_device(place, ordinal, INTEL if is_xpu else AMD, values, memory))
        properties += [_property(place, name, value, is_xpu) for name, value in values.items()]
        contexts.append(Context(place, "active" if is_used else "inactive", ordinal == current))
    ask, pairs = getattr(module, "can_device_access_peer", None), permutations(places, 2)
    return Machine(
        devices=tuple(devices),
        properties=tuple(properties),
        links=tuple(Link(places[a], places[b], access=_access(ask, a, b)) for a, b in pairs),
        contexts=() if used is None else tuple(contexts),
        unavailable=unavailable.records(),
    )


@cache
def _properties(read: Callable[[int], object], ordinal: int) -> dict[str, Any]:
    """All the properties that this release of torch has for a device."""
    found, values = read(ordinal), {}
    for name in (name for name in dir(found) if not name.startswith("_")):
        try:
            value = getattr(found, name)
        except RuntimeError:  # some are asked of the driver only now, and it may refuse
            continue
        if not callable(value):
            values[name] = value if isinstance(value, bool | int | float | list) else str(value)
    return values


@cache
def _access(ask: Callable[[int, int], bool] | None, ours: int, theirs: int) -> bool | None:
    try:
        return None if ask is None else bool(ask(ours, theirs))
    except RuntimeError:
        return None


def _property(place: str, name: str, value: Any, is_xpu: bool) -> Property:
    found = xpu_property(place, name, value, "torch.xpu" if is_xpu else "torch.cuda")
    return replace(found, unit="kHz") if found.unit == "MHz" and not is_xpu else found


def _memory(module: ModuleType, ordinal: int) -> Telemetry | str:
    """The device's memory, or the reason why it is unknown."""
    try:
        free, total = module.mem_get_info(ordinal)
    except (AttributeError, RuntimeError) as error:
        return f"torch's mem_get_info failed ({describe_error(error)})"
    if (used := total - free) < module.memory_reserved(ordinal):
        return "torch's mem_get_info reports less used memory than torch itself has reserved"
    return Telemetry(memory_total_bytes=total, memory_used_bytes=used, memory_free_bytes=free)


def _device(
    place: str, ordinal: int, vendor: str, values: dict[str, Any], memory: Telemetry
) -> Device:
    integrated = values.get("is_integrated_gpu", values.get("is_integrated"))
    address: list[Any] = [values.get(f"pci_{part}_id") for part in ("domain", "bus", "device")]
    return Device(
        place,
        place,
        vendor=vendor,
        backend=VENDORS[vendor].backend,
        name=values.get("name"),
        uuid=values.get("uuid"),
        pci_bus_id=None if None in address else pci_address("{:x}:{:x}:{:x}".format(*address)),
        ordinal=ordinal,
        hidden=False,
        compute_capability=values.get("gcnArchName", "").partition(":")[0] or None,
        unified_memory=None if integrated is None else bool(integrated),
        telemetry=memory,
        places=(place,),
    )
