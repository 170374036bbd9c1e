"""Joins what NVML, the CUDA helper and the kernel each saw into one machine: by UUID, not index."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from devexplorer.model.identity import uuid_digits
from devexplorer.model.memo import remember_last
from devexplorer.model.records import (
    CUDA,
    NVML,
    TELEMETRY_FIELDS,
    WHOLE_DEVICE,
    Context,
    Device,
    Host,
    Link,
    Machine,
    Property,
    Unavailable,
)
from devexplorer.query.runtime.devices import NOTHING_VISIBLE
from devexplorer.resolver.cuda import NO_DEVICE

R = TypeVar("R")
KERNEL_TABLES = (
    "streams",
    "allocators",
    "allocator_stats",
    "segments",
    "live_arrays",
    "holders",
    "shares",
    "seeds",
    "allocator_changes",
    "lanes",
)
_FROM_EITHER = ("name", "uuid", "pci_bus_id", "compute_capability", "unified_memory")


def join(nvml: Machine, cuda: Machine, kernel: Machine, host: Host) -> Machine:
    kernel = kernel.nvidia_only()
    devices = {device.id: device for device in nvml.devices}
    # Without NVML, PCI order gives nvidia-smi's numbers only if CUDA is shown every device.
    countable = not devices and host.visible_devices is None
    cuda_ids = _match(devices, cuda.devices, countable)
    kernel_ids = _match(devices, kernel.devices, countable)
    # Once the kernel has initialised CUDA, the environment no longer decides what it sees.
    initialized = kernel.cuda_initialized()
    numbered, ids = (kernel, kernel_ids) if initialized else (cuda, cuda_ids)
    ordinals = {ids[device.id]: device.ordinal for device in numbered.devices}
    reasons = cuda.reasons()
    cuda_failure = None if initialized else reasons.get((None, CUDA))

    unavailable = [
        *nvml.unavailable,
        *renamed(
            (unknown for unknown in cuda.unavailable if unknown.field != NOTHING_VISIBLE), cuda_ids
        ),
        *renamed(kernel.unavailable, kernel_ids),
    ]
    if not devices and (refusal := reasons.get((None, NOTHING_VISIBLE))):
        unavailable.append(Unavailable(CUDA, refusal + _under(host), code=NO_DEVICE))
    parents = {device.parent for device in devices.values()}
    unreachable = {
        unknown.device: unknown.reason for unknown in unavailable if unknown.field == WHOLE_DEVICE
    }
    for key, device in devices.items():
        hidden: bool | None = False
        if key not in ordinals:
            if key in parents:
                hidden, reason = None, "CUDA numbers a MIG card's slices, not the card"
            elif unknown := cuda_failure or unreachable.get(key):
                hidden, reason = None, unknown
            else:
                hidden, reason = True, _why_hidden(device, host, initialized)
            unavailable += [
                Unavailable(field, reason, key) for field in ("ordinal", "CUDA attributes")
            ]
        devices[key] = replace(device, host=host.name, ordinal=ordinals.get(key), hidden=hidden)
    unavailable += _beyond_nvml(nvml, devices.values())

    contexts = tuple(renamed(kernel.contexts, kernel_ids))
    if kernel.kernel and kernel.kernel.driver_initialized is False:
        contexts = tuple(Context(key, "inactive") for key in ordinals)
    cuda_properties, links = _unchanging(nvml.links, cuda.properties, cuda.links, cuda_ids)
    return Machine(
        taken_at=nvml.taken_at,
        kernel=kernel.kernel,
        system=nvml.system,
        setup=kernel.setup,
        trace=kernel.trace,
        libraries=kernel.libraries,
        frameworks=kernel.frameworks,
        init_states=kernel.init_states,
        driver_files=tuple(
            {file.path: file for file in (*cuda.driver_files, *nvml.driver_files)}.values()
        ),
        entry_points=(*cuda.entry_points, *nvml.entry_points),
        hosts=(_with_versions(host, (*nvml.hosts, *cuda.hosts)),),
        devices=tuple(devices.values()),
        nics=nvml.nics,
        properties=(*nvml.properties, *cuda_properties),
        links=links,
        processes=nvml.processes,
        contexts=contexts,
        unavailable=tuple(dict.fromkeys(unavailable)),
        **{name: tuple(renamed(getattr(kernel, name), kernel_ids)) for name in KERNEL_TABLES},  # type: ignore[arg-type]
    )


@remember_last
def _unchanging(
    nvml_links: tuple[Link, ...],
    properties: tuple[Property, ...],
    links: tuple[Link, ...],
    ids: dict[str, str],
) -> tuple[tuple[Property, ...], tuple[Link, ...]]:
    """Pairs grow with the square of the devices, so they are joined only once."""
    return tuple(renamed(properties, ids)), joined_links(nvml_links, renamed(links, ids))


def join_probes(machine: Machine, probed: Machine) -> Machine:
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
    changes = {name: getattr(other, name) for name in _FROM_EITHER if getattr(device, name) is None}
    if other.name and "\ufffd" in (device.name or ""):
        changes["name"] = other.name
    if device.telemetry.memory_total_bytes is None:
        total = other.telemetry.memory_total_bytes
        changes["telemetry"] = replace(device.telemetry, memory_total_bytes=total)
    return replace(device, **changes)


def renamed(records: Iterable[R], ids: dict[str, str]) -> Iterator[R]:
    for record in records:
        row: Any = record
        ends = {end: getattr(row, end) for end in ("device", "peer") if hasattr(row, end)}
        if all(key is None or key in ids for key in ends.values()):
            yield replace(row, **{end: key and ids[key] for end, key in ends.items()})


def joined_links(from_tool: Iterable[Link], from_runtime: Iterable[Link]) -> tuple[Link, ...]:
    """The runtime has the last word on access, since programs go by what it says."""
    links = {(link.device, link.peer): link for link in from_tool}
    for link in from_runtime:
        base = links.get((link.device, link.peer), link)
        links[link.device, link.peer] = replace(
            base,
            access=base.access if link.access is None else link.access,
            atomics=base.atomics if link.atomics is None else link.atomics,
        )
    return tuple(links.values())


def _with_versions(host: Host, parts: tuple[Host, ...]) -> Host:
    """libcuda's version, the last, beats NVML's: a compatibility package makes them differ."""
    for part in parts:
        host = replace(
            host,
            driver_version=part.driver_version or host.driver_version,
            cuda_version=part.cuda_version or host.cuda_version,
        )
    return host


def _under(host: Host) -> str:
    return (
        ""
        if host.visible_devices is None
        else f" with CUDA_VISIBLE_DEVICES={host.visible_devices!r}"
    )


def _why_hidden(device: Device, host: Host, initialized: bool) -> str:
    if initialized:
        return "hidden: CUDA did not list it when this kernel initialised the driver"
    if host.visible_devices is not None:
        return f"hidden: CUDA does not list it{_under(host)}"
    if device.parent:
        return "hidden: CUDA lists this slice only if CUDA_VISIBLE_DEVICES names it"
    return "hidden: CUDA does not list it"


def _beyond_nvml(nvml: Machine, devices: Iterable[Device]) -> Iterator[Unavailable]:
    reason = nvml.reasons().get((None, NVML), "NVML does not list this device")
    listed = {device.id for device in nvml.devices}
    for device in (device for device in devices if device.id not in listed):
        for field in ("smi_index", "cpu_affinity", "numa_affinity", "processes", *TELEMETRY_FIELDS):
            if getattr(device.telemetry, field, None) is None:
                yield Unavailable(field, reason, device.id)
