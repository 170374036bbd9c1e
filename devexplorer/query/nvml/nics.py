"""RDMA network cards and their PCIe paths to the GPUs, from sysfs: NVML knows neither."""

from collections.abc import Iterable
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from devexplorer.model.identity import pci_address
from devexplorer.model.records import Device, Link, Nic


class _Place(NamedTuple):
    path: tuple[str, ...]  # host bridge, root port, two ports for each switch, the device
    numa_node: str


def read_nics(
    devices: Iterable[Device], sysfs: Path = Path("/sys")
) -> tuple[tuple[Nic, ...], tuple[Link, ...]]:
    nics: list[Nic] = []
    places = {}
    for entry in sorted(sysfs.glob("class/infiniband/*"), key=lambda e: (len(e.name), e.name)):
        if place := _locate(entry / "device"):
            label = f"NIC{len(nics)}"
            nics.append(Nic(label, label, entry.name, pci_address(place.path[-1])))
            places[label] = place
    nic_ids = set(places)
    for device in devices:
        if nics and device.pci_bus_id and not device.parent:
            domain, rest = device.pci_bus_id.lower().split(":", 1)
            if place := _locate(sysfs / "bus/pci/devices" / f"{int(domain, 16):04x}:{rest}"):
                places[device.id] = place
    pairs = (pair for pair in permutations(places, 2) if nic_ids.intersection(pair))
    return tuple(nics), tuple(Link(a, b, _path_kind(places[a], places[b])) for a, b in pairs)


def _locate(link: Path) -> _Place | None:
    try:
        parts = link.resolve(strict=True).parts
        numa_node = (link / "numa_node").read_text().strip()
    except OSError:
        return None
    bridges = [position for position, part in enumerate(parts) if part.startswith("pci")]
    return _Place(parts[bridges[-1] :], numa_node) if bridges else None


def _path_kind(a: _Place, b: _Place) -> str:
    shared = len(set(a.path) & set(b.path))  # every address is unique, so these are its start
    if shared == 0:
        return "NODE" if a.numa_node == b.numa_node else "SYS"
    if shared == 1:
        return "PHB"
    return "PIX" if max(len(a.path), len(b.path)) - shared <= 2 else "PXB"
