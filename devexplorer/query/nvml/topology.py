"""How NVML says the GPUs are wired, in the terms of `nvidia-smi topo -m`."""

from collections import Counter
from itertools import permutations
from typing import Any, NamedTuple

from devexplorer.model.missing import Cause, Missing, known
from devexplorer.model.records import Device, Link, Property
from devexplorer.model.unavailable import NVML, Unavailable, UnavailableLog
from devexplorer.query.nvml.fields import bus_id
from devexplorer.query.nvml.gpus import Gpu

_MAX_NVLINKS = 36
_NO_SUCH_LINK = 2  # "invalid argument"
_NOT_A_SWITCH, _A_SWITCH = (0, 1), 2  # remote device types; the first are a GPU and a POWER CPU
_PCIE_PATHS = {0: "PIX", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}
_READ, _NVLINK, _ATOMICS = 0, 2, 3
_P2P_OK, _P2P_UNKNOWN = 0, 6
_UNKNOWN = Missing(Cause.NOT_SUPPORTED, "the driver reports this as unknown")
_SWITCH = "switch"
_MAY_RECOVER = (Cause.GPU_LOST, Cause.HUNG, Cause.CRASHED, Cause.OTHER)


class Topology(NamedTuple):
    links: tuple[Link, ...]
    properties: tuple[Property, ...]
    unavailable: tuple[Unavailable, ...]
    is_final: bool  # asking again would give no more


def read_topology(gpus: list[Gpu], devices: dict[str, Device]) -> Topology:
    unavailable = UnavailableLog()
    by_address = {devices[gpu.id].pci_bus_id: gpu.id for gpu in gpus}
    by_address.pop(None, None)
    ends = {gpu.id: _nvlink_ends(gpu, by_address) for gpu in gpus}
    properties = []
    for gpu in gpus:
        found = ends[gpu.id]
        counts = (found, found) if isinstance(found, Missing) else (found.total(), found[_SWITCH])
        for name, count in zip(("nvlinks_active", "nvlinks_to_switches"), counts, strict=True):
            value = unavailable.take(count, name, gpu.id)
            properties.append(Property(gpu.id, "NVLink", name, NVML, value))
    links = tuple(
        Link(
            gpu.id,
            peer.id,
            kind=unavailable.take_link(_kind(gpu, peer, ends), "link", gpu.id, peer.id),
            access=unavailable.take_link(_can(gpu, peer, _READ), "access", gpu.id, peer.id),
            atomics=unavailable.take_link(_can(gpu, peer, _ATOMICS), "atomics", gpu.id, peer.id),
        )
        for gpu, peer in permutations(gpus, 2)
    )
    is_final = not any(unknown.cause in _MAY_RECOVER for unknown in unavailable.records())
    return Topology(links, tuple(properties), unavailable.records(), is_final)


def _nvlink_ends(gpu: Gpu, by_address: dict[Any, str]) -> Counter[str | None] | Missing:
    """How many active NVLinks end at each GPU, at switches, and elsewhere (None)."""
    states = [gpu.call("NvLinkState", link) for link in range(_MAX_NVLINKS)]
    failures = [state for state in states if isinstance(state, Missing)]
    failures.sort(key=_means_no_link)
    if failures and (len(failures) == len(states) or not _means_no_link(failures[0])):
        return failures[0]
    ends: Counter[str | None] = Counter()
    for link in (link for link, state in enumerate(states) if known(state)):
        remote = gpu.call("NvLinkRemotePciInfo", link)
        peer = by_address.get(bus_id(remote)) if known(remote) else None
        if peer is None:
            kind = gpu.call("NvLinkRemoteDeviceType", link)
            if isinstance(remote, Missing) and not _means_no_link(remote) and kind != _A_SWITCH:
                return remote
            peer = None if kind in _NOT_A_SWITCH else _SWITCH
        ends[peer] += 1
    return ends


def _means_no_link(failure: Missing) -> bool:
    return (
        failure.cause in (Cause.NOT_SUPPORTED, Cause.NO_FUNCTION) or failure.code == _NO_SUCH_LINK
    )


def _kind(gpu: Gpu, peer: Gpu, ends: dict[str, Counter[str | None] | Missing]) -> str | Missing:
    ours, theirs = ends[gpu.id], ends[peer.id]
    for found in (ours, theirs):
        if isinstance(found, Missing) and not _means_no_link(found):
            return found  # the PCIe path would be a wrong answer if there is an NVLink
    if not isinstance(ours, Missing) and not isinstance(theirs, Missing):
        count = ours[peer.id]
        switched = min(ours[_SWITCH], theirs[_SWITCH])
        if switched and _can(gpu, peer, _NVLINK) is not False:
            count += switched
        if count:
            return f"NV{count}"
    level = gpu.call_with("TopologyCommonAncestor", peer)
    return level if isinstance(level, Missing) else _PCIE_PATHS.get(level, _UNKNOWN)


def _can(gpu: Gpu, peer: Gpu, capability: int) -> bool | Missing:
    status = gpu.call_with("P2PStatus", peer, capability)
    if isinstance(status, Missing):
        return status
    return _UNKNOWN if status == _P2P_UNKNOWN else bool(status == _P2P_OK)
