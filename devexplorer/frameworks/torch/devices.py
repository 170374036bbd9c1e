"""The devices of torch's XPU and ROCm builds: in the kernel once in use, else in a helper."""

from collections.abc import Callable, Collection
from functools import cache
from itertools import permutations
from types import ModuleType
from typing import Any, NamedTuple

from devexplorer.model.errors import describe_error
from devexplorer.model.identity import XPU_PREFIX, pci_address
from devexplorer.model.records import Context, Device, Link, Machine, Property, Telemetry
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.model.vendors import AMD, INTEL, VENDORS
from devexplorer.model.xpu import xpu_property

_MEMORY = ("memory_used_bytes", "memory_free_bytes")


class _Backend(NamedTuple):
    module: ModuleType
    device_prefix: str

    def place(self, ordinal: int) -> str:
        return f"{self.device_prefix}:{ordinal}"


def read_torch_devices(module: ModuleType, prefix: str, used: list[int] | None) -> Machine:
    """The devices of `torch.xpu` or `torch.cuda`, known by their places. This initializes it.

    `used` are the ordinals that the kernel has worked on, and None in a helper.
    """
    unavailable, backend = UnavailableLog(), _Backend(module, prefix)
    ordinals = range(module.device_count())
    in_kernel, in_use = used is not None, used or []
    devices, properties = [], []
    for ordinal in ordinals:
        place, values = backend.place(ordinal), _properties(module.get_device_properties, ordinal)
        devices.append(
            _device(
                backend, ordinal, values, _memory(backend, ordinal, values, in_use, unavailable)
            )
        )
        properties += [_property(backend, place, name, value) for name, value in values.items()]
    links = (
        Link(
            backend.place(a),
            backend.place(b),
            access=_access(getattr(module, "can_device_access_peer", None), a, b),
        )
        for a, b in permutations(ordinals, 2)
    )
    current = module.current_device() if in_kernel else None
    contexts = (
        Context(backend.place(n), "active" if n in in_use else "inactive", n == current)
        for n in ordinals
    )
    return Machine(
        devices=tuple(devices),
        properties=tuple(properties),
        links=tuple(links),
        contexts=tuple(contexts) if in_kernel else (),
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


def _property(backend: _Backend, place: str, name: str, value: Any) -> Property:
    source = "torch.xpu" if backend.device_prefix == XPU_PREFIX else "torch.cuda"
    fact = xpu_property(place, name, value, source)
    is_khz = backend.device_prefix != XPU_PREFIX and fact.unit == "MHz"
    return Property(place, fact.group, name, source, fact.value, "kHz") if is_khz else fact


def _memory(
    backend: _Backend,
    ordinal: int,
    values: dict[str, Any],
    in_use: Collection[int],
    unavailable: UnavailableLog,
) -> Telemetry:
    total, reason = values.get("total_memory"), None
    if backend.device_prefix != XPU_PREFIX and ordinal not in in_use:
        reason = "asking ROCm would make a context on a device that is not in use"
    else:
        try:
            free, total = backend.module.mem_get_info(ordinal)
        except (AttributeError, RuntimeError) as error:
            reason = f"this device or release refuses mem_get_info ({describe_error(error)})"
        else:
            if total - free >= backend.module.memory_reserved(ordinal):
                return Telemetry(
                    memory_total_bytes=total, memory_used_bytes=total - free, memory_free_bytes=free
                )
            reason = "mem_get_info reports less in use than torch itself holds"
    for field in _MEMORY:
        unavailable.add(field, reason, backend.place(ordinal))
    return Telemetry(memory_total_bytes=total)


def _device(backend: _Backend, ordinal: int, values: dict[str, Any], memory: Telemetry) -> Device:
    place, vendor = backend.place(ordinal), INTEL if backend.device_prefix == XPU_PREFIX else AMD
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
