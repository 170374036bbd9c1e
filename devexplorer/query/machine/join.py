"""Joins the views of NVML, the CUDA helper and this process into one machine, matching by UUID."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from devexplorer.model.fields import Mark, Origin, marked, marks, origins
from devexplorer.model.identity import uuid_digits
from devexplorer.model.memo import remember_last
from devexplorer.model.mig import why_displaced
from devexplorer.model.missing import Cause
from devexplorer.model.records import (
    TELEMETRY_FIELDS,
    Context,
    Device,
    Host,
    Link,
    Machine,
    Property,
    Telemetry,
)
from devexplorer.model.unavailable import (
    CUDA,
    CUDA_ATTRIBUTES,
    NOTHING_VISIBLE,
    NVML,
    PROCESSES,
    WHOLE_DEVICE,
    Unavailable,
)
from devexplorer.resolver.cuda import NO_DEVICE

R = TypeVar("R")
D = TypeVar("D", Device, Telemetry, Host, Link)


def join(nvml: Machine, cuda: Machine, kernel: Machine, host: Host) -> Machine:
    """One machine, in which each field comes from the parts that it declares as its origin."""
    kernel = kernel.nvidia_only()
    devices = {device.id: device for device in nvml.devices}
    # Without NVML, PCI order gives nvidia-smi's numbers only if CUDA is shown every device.
    countable = not devices and host.visible_devices is None
    cuda_ids = _match(devices, cuda.devices, countable)
    kernel_ids = _match(devices, kernel.devices, countable)
    parts = {
        Origin.NVML: _Part(nvml, None),
        Origin.CUDA: _Part(cuda, cuda_ids),
        Origin.KERNEL: _Part(kernel, kernel_ids),
    }
    # Once this process has initialized CUDA, the environment no longer decides what it sees.
    initialized = kernel.cuda_initialized()
    numbered, ids = (kernel, kernel_ids) if initialized else (cuda, cuda_ids)
    ordinals = {ids[device.id]: device.ordinal for device in numbered.devices}
    cuda_failure = None if initialized else cuda.failure_of(CUDA)

    unavailable = [u for u in _gathered("unavailable", parts) if u.subject != NOTHING_VISIBLE]
    if not devices and (refusal := cuda.failure_of(NOTHING_VISIBLE)):
        unavailable.append(Unavailable(CUDA, refusal.reason + _under(host), code=NO_DEVICE))
    host = _joined_host(host, nvml, cuda)
    listed = [devices[key] for key in ordinals]
    parents = {device.parent for device in devices.values()}
    unreachable = {u.device: u for u in unavailable if u.subject == WHOLE_DEVICE}
    for key, device in devices.items():
        hidden: bool | None = False
        if key not in ordinals:
            hidden, cause = None, Cause.OTHER
            if key in parents:
                reason = "CUDA numbers the MIG slices of this GPU, not the GPU itself"
            elif failure := cuda_failure or unreachable.get(key):
                reason, cause = failure.reason, failure.cause
            elif rule := why_displaced(nvml, host, device, listed):
                hidden, reason = True, f"hidden: {rule}"
            else:
                hidden, reason = True, _why_hidden(device, host, initialized)
            for field in ("ordinal", CUDA_ATTRIBUTES):
                unavailable.append(Unavailable(field, reason, key, cause=cause))
        devices[key] = replace(device, host=host.name, ordinal=ordinals.get(key), hidden=hidden)
    unavailable += _beyond_nvml(nvml, devices.values())

    cuda_properties, links = _unchanging(nvml.links, cuda.properties, cuda.links, cuda_ids)
    # These fields need more than a concatenation of their parts' rows.
    joined: dict[str, Any] = {
        "hosts": (host,),
        "devices": tuple(devices.values()),
        "properties": (*nvml.properties, *cuda_properties),
        "links": links,
        "driver_files": tuple({f.path: f for f in _gathered("driver_files", parts)}.values()),
        "unavailable": tuple(dict.fromkeys(unavailable)),
    }
    if kernel.kernel and kernel.kernel.driver_initialized is False:
        joined["contexts"] = tuple(Context(key, "inactive") for key in ordinals)
    for name in marks(Machine).keys() - joined.keys() - set(marked(Machine, Origin.DERIVED)):
        joined[name] = _gathered(name, parts)
    return Machine(**joined)


class _Part(NamedTuple):
    """One source's answer, and our id for each of its devices. NVML's ids are ours already."""

    machine: Machine
    ids: dict[str, str] | None


def _gathered(name: str, parts: dict[Origin, _Part]) -> Any:
    """One field of `Machine`: all the rows of its origins, or the value of the first."""
    sources = [parts[origin] for origin in origins(Machine, name)]
    if not sources:
        raise TypeError(f"Machine.{name} must declare its Origin")
    if not isinstance(first := getattr(sources[0].machine, name), tuple):
        return first
    rows: list[Any] = []
    for machine, ids in sources:
        rows += getattr(machine, name) if ids is None else renamed(getattr(machine, name), ids)
    return tuple(rows)


@remember_last
def _unchanging(
    nvml_links: tuple[Link, ...],
    properties: tuple[Property, ...],
    links: tuple[Link, ...],
    ids: dict[str, str],
) -> tuple[tuple[Property, ...], tuple[Link, ...]]:
    """CUDA's properties and all links, joined once: pairs grow with the square of the devices."""
    return tuple(renamed(properties, ids)), joined_links(nvml_links, renamed(links, ids))


def join_probes(machine: Machine, probed: Machine) -> Machine:
    """The machine with the deep checks that a helper ran on its devices."""
    ids = _match({device.id: device for device in machine.devices}, probed.devices, False)
    known = {key: ours for key, ours in ids.items() if ours in machine.labels()}
    return replace(machine, probes=tuple(renamed(probed.probes, known)))


def _match(devices: dict[str, Device], seen: tuple[Device, ...], countable: bool) -> dict[str, str]:
    """Our id for each device that CUDA saw. Fills in or adds to `devices` what NVML lacked."""
    ids = {}
    by_uuid = {uuid_digits(device.uuid): key for key, device in devices.items() if device.uuid}
    for device in sorted(seen, key=lambda device: (device.pci_bus_id or "", device.ordinal)):
        key = by_uuid.get(uuid_digits(device.uuid or ""))
        same_device = devices[key] if key else _match_without_uuid(device, devices.values())
        if same_device is None:
            label = f"GPU{len(devices)}" if countable else (device.uuid or device.id)[:12]
            same_device = Device(label, label)
        devices[same_device.id] = filled(same_device, device)
        ids[device.id] = same_device.id
    return ids


def _match_without_uuid(device: Device, candidates: Iterable[Device]) -> Device | None:
    undecided = [other for other in candidates if not (device.uuid and other.uuid)]
    at_address = [d for d in undecided if d.pci_bus_id and d.pci_bus_id == device.pci_bus_id]
    nameless = [d for d in undecided if not d.uuid and not d.pci_bus_id]
    # Where NVML failed to identify just one device, that is the one that is left over.
    return next((group[0] for group in (at_address, nameless) if len(group) == 1), None)


def filled(device: Device, other: Device) -> Device:
    """`device` with what it lacks from `other`, which is a runtime's view of the same device."""
    device = _filled(replace(device, telemetry=_filled(device.telemetry, other.telemetry)), other)
    is_garbled = other.name and "\ufffd" in (device.name or "")
    return replace(device, name=other.name) if is_garbled else device


def _filled(record: D, other: D) -> D:
    runtimes = (*marked(type(record), Origin.CUDA), *marked(type(record), Origin.KERNEL))
    lacking = (name for name in runtimes if getattr(record, name) is None)
    return replace(record, **{name: getattr(other, name) for name in lacking})


def renamed(records: Iterable[R], ids: dict[str, str]) -> Iterator[R]:
    """The records with their device ids translated. One about any other device is left out."""
    for record in records:
        row: Any = record
        ends = {end: getattr(row, end) for end in marked(type(row), Mark.DEVICE_ID)}
        if all(key is None or key in ids for key in ends.values()):
            yield replace(row, **{end: key and ids[key] for end, key in ends.items()})


def joined_links(from_tool: Iterable[Link], from_runtime: Iterable[Link]) -> tuple[Link, ...]:
    """Each link once. The runtime's view of peer access wins, since programs depend on it."""
    links = {(link.device, link.peer): link for link in from_tool}
    for link in from_runtime:
        base = links.get((link.device, link.peer), link)
        links[link.device, link.peer] = _overlaid(base, link, Origin.CUDA)
    return tuple(links.values())


def _joined_host(host: Host, nvml: Machine, cuda: Machine) -> Host:
    """libcuda's own version wins over NVML's, since a compatibility package changes it."""
    for origin, machine in ((Origin.NVML, nvml), (Origin.CUDA, cuda)):
        for part in machine.hosts:
            host = _overlaid(host, part, origin)
    return host


def _overlaid(record: D, other: D, origin: Origin) -> D:
    """`record` with the values that `other` knows, of the fields that come from `origin`."""
    values = {name: getattr(other, name) for name in marked(type(record), origin)}
    return replace(record, **{name: value for name, value in values.items() if value is not None})


def _under(host: Host) -> str:
    value = host.visible_devices
    return "" if value is None else f" with CUDA_VISIBLE_DEVICES={value!r}"


def _why_hidden(device: Device, host: Host, initialized: bool) -> str:
    if initialized:
        return "hidden: CUDA did not list this GPU when it was initialized in this process"
    if host.visible_devices is not None:
        return f"hidden: CUDA does not list this GPU{_under(host)}"
    if device.parent:
        return "hidden: CUDA lists this MIG slice only if it is in CUDA_VISIBLE_DEVICES"
    return "hidden: CUDA does not list this GPU"


def _beyond_nvml(nvml: Machine, devices: Iterable[Device]) -> Iterator[Unavailable]:
    """Why the values that only NVML has are unknown, for each device that only CUDA lists."""
    failure = nvml.failure_of(NVML) or Unavailable(NVML, "NVML does not list this device")
    listed = {device.id for device in nvml.devices}
    only_nvmls = [name for name in marks(Device) if origins(Device, name) == (Origin.NVML,)]
    for device in (device for device in devices if device.id not in listed):
        for field in (*only_nvmls, PROCESSES, *TELEMETRY_FIELDS):
            if getattr(device.telemetry, field, None) is None:
                yield Unavailable(field, failure.reason, device.id, cause=failure.cause)
