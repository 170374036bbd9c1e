"""Chooses the freest, best connected GPUs."""

import math
import re
from itertools import combinations

from devexplorer.analysis.lookup import why_no_devices
from devexplorer.model import units
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.records import Device, Machine
from devexplorer.model.unavailable import WHOLE_DEVICE

_PCIE_RANKS = {"SYS": 1, "NODE": 2, "PHB": 3, "PXB": 4, "PIX": 5}
_MAX_SETS = 20_000
# Free memory within this share of the freest card's is as good, and lets the links decide.
_STEP = 0.1
_BUSY_PERCENT = 50
_LEAST_FREE_BYTES = 2**30  # a context alone takes about half of that


def pick(machine: Machine, count: int, min_free_bytes: int) -> list[Device]:
    if not machine.devices:
        raise DevExplorerError(why_no_devices(machine))
    why_not = {d.id: _why_not(machine, d, count, min_free_bytes) for d in machine.devices}
    usable = [device for device in machine.devices if why_not[device.id] is None]
    if len(usable) < count:
        why = "; ".join(f"{d.label} {why_not[d.id]}" for d in machine.devices if why_not[d.id])
        raise DevExplorerError(
            f"Asked for {units.count(count, 'GPU')}, but only {len(usable)} can be used"
            f"{f' ({why})' if why else ''}. Ask for fewer or for less memory, or wait."
        )
    usable.sort(key=_free_bytes, reverse=True)
    most = max(_free_bytes(usable[0]), 1)
    while math.comb(len(usable), count) > _MAX_SETS:
        usable.pop()
    ranks = {(link.device, link.peer): _link_rank(link.kind) for link in machine.links}
    freeness = {
        d.id: (
            -int((1 - _free_bytes(d) / most) / _STEP),
            (d.telemetry.utilization_percent or 0) < _BUSY_PERCENT,
        )
        for d in usable
    }

    def merit(devices: tuple[Device, ...]) -> tuple[object, ...]:
        links = [ranks.get((a.id, b.id), 0) for a, b in combinations(devices, 2)]
        worst = min(freeness[device.id] for device in devices)
        return worst, min(links, default=0), sum(links), sum(map(_free_bytes, devices))

    return list(max(combinations(usable, count), key=merit))


def taken_by_another(machine: Machine, device: Device) -> str | None:
    """Why the device's compute mode keeps this kernel out, if it does."""
    mode = machine.value(device.id, "compute_mode")
    here = [p for p in machine.processes if p.device == device.id and p.kind != "graphics"]
    shared = any(p.origin != "this machine" or "mps" in (p.command or "") for p in here)
    if mode == "prohibited":
        return "has its compute mode set to prohibited"
    if mode == "exclusive process" and here and not shared:
        return f"is in exclusive mode, and PID {here[0].pid} has it"
    return None


def _why_not(machine: Machine, device: Device, count: int, min_free_bytes: int) -> str | None:
    unrestricted = all(host.visible_devices is None for host in machine.hosts)
    initialized = machine.cuda_initialized()
    reasons = machine.reasons()
    if not device.is_cuda:
        return "is not a CUDA device"
    if (device.id, WHOLE_DEVICE) in reasons or not device.uuid:
        return "does not answer"
    if any(other.parent == device.id for other in machine.devices):
        return "is split into MIG slices"
    if device.parent and count > 1:
        return "is a MIG slice, and a process can use only one"
    if device.ordinal is None and not (device.parent and unrestricted and not initialized):
        return "is outside this kernel's allocation" if device.hidden else "cannot be used by CUDA"
    if machine.value(device.id, "ecc_uncorrected_errors"):
        return "has memory faults"
    known = device.telemetry.memory_free_bytes is not None
    if _free_bytes(device) < max(min_free_bytes, _LEAST_FREE_BYTES if known else 0):
        return (
            f"has {units.size(_free_bytes(device))} free"
            if known
            else "does not report its free memory"
        )
    return taken_by_another(machine, device)


def _free_bytes(device: Device) -> int:
    return device.telemetry.memory_free_bytes or 0


def _link_rank(kind: str | None) -> int:
    nvlinks = re.fullmatch(r"NV([0-9]{1,3})", kind or "")
    return 10 + int(nvlinks[1]) if nvlinks else _PCIE_RANKS.get(kind or "", 0)
