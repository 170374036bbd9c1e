"""The cards themselves."""

from collections import defaultdict
from collections.abc import Iterator

from devexplorer.analysis.doctor.finding import Finding, Rule
from devexplorer.analysis.measurement import faults
from devexplorer.analysis.peers import HOST_LABEL
from devexplorer.analysis.pick import taken_by_another
from devexplorer.model import units
from devexplorer.model.records import Device, Machine
from devexplorer.model.unavailable import WHOLE_DEVICE

_LOADED_PERCENT = 30
# A power cap at full draw, and clocks that someone chose, are how a card is meant to work.
_HEAT_THROTTLES = {"thermal slowdown", "hardware thermal slowdown"}
_HARMFUL_THROTTLES = {*_HEAT_THROTTLES, "hardware slowdown", "power brake"}


def _number(machine: Machine, device: Device, name: str) -> int:
    value = machine.value(device.id, name)
    return value if isinstance(value, int) else 0


def _named(device: Device) -> str:
    return f"{device.label} ({device.pci_bus_id})" if device.pci_bus_id else device.label


def gpu_lost(machine: Machine) -> Iterator[Finding]:
    reasons = machine.reasons()
    # A card outside a working allocation is the administrator's worry more than this kernel's.
    restricted = any(host.visible_devices and host.selected_uuids for host in machine.hosts)
    used = [device for device in machine.devices if device.ordinal is not None]
    others_work = restricted and all((d.id, WHOLE_DEVICE) not in reasons for d in used)
    for device in machine.devices:
        if not device.parent and (reason := reasons.get((device.id, WHOLE_DEVICE))):
            yield Finding(
                "gpu-lost",
                "warning" if others_work else "error",
                f"{_named(device)} does not answer",
                f"NVML: {reason}.",
                "# For the administrator: look for Xid 79, then reset or reseat the card.\nsudo"
                " dmesg | grep -i xid",
                needs_restart=True,
                needs_admin=True,
            )


def device_busy(machine: Machine) -> Iterator[Finding]:
    for device in (device for device in machine.devices if device.ordinal is not None):
        if reason := taken_by_another(machine, device):
            evidence = f"{device.label} {reason}, so making a context there fails as busy."
            yield Finding(
                "device-busy",
                "warning",
                f"{device.label} accepts no new process",
                evidence,
                "%gpu pick",
            )


def ecc_errors(machine: Machine) -> Iterator[Finding]:
    for device in machine.devices:
        count = _number(machine, device, "ecc_uncorrected_errors")
        pending, failed = (
            _number(machine, device, f"row_remap_{what}") for what in ("pending", "failed")
        )
        if count or pending or failed:
            yield Finding(
                "ecc-errors",
                "error" if count or failed else "warning",
                f"{_named(device)} has memory faults",
                f"Uncorrected errors since the driver was loaded: {count}."
                + bool(pending) * " A repair waits for a reset."
                + bool(failed) * " A repair has failed, so the card needs replacing.",
                "# Distrust recent results. For the administrator, once the card is idle:\n"
                f"sudo nvidia-smi --gpu-reset -i {device.smi_index}",
                needs_restart=True,
                needs_admin=True,
            )


def throttled(machine: Machine) -> Iterator[Finding]:
    for device in machine.devices:
        now = device.telemetry
        if reasons := [r for r in now.throttle_reasons or () if r in _HARMFUL_THROTTLES]:
            hot = not _HEAT_THROTTLES.isdisjoint(reasons)
            yield Finding(
                "throttled",
                "warning",
                f"{device.label} is slowed down by {'heat' if hot else 'its power supply or heat'}",
                f"The driver gives: {', '.join(reasons)}. It is at {now.temperature_celsius} °C and"
                f" {now.sm_clock_mhz} of {machine.value(device.id, 'max_sm_clock_mhz')} MHz.",
                f"# Have its {'fans and airflow' if hot else 'power cables and supply'} checked."
                f" Details:\nnvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER -i {device.smi_index}",
                needs_admin=True,
            )


def pcie_degraded(machine: Machine) -> Iterator[Finding]:
    for device in machine.devices:
        names = ("generation", "max_generation", "width", "max_width")
        generation, best_generation, width, best_width = (
            _number(machine, device, f"pcie_{n}") for n in names
        )
        loaded = (device.telemetry.utilization_percent or 0) >= _LOADED_PERCENT
        slowed = 0 < generation < best_generation
        # An idle card lowers its generation to save power, and some their width with it.
        if (loaded and slowed) or (0 < width < best_width and (loaded or not slowed)):
            yield Finding(
                "pcie-degraded",
                "warning",
                f"The PCIe link of {_named(device)} is slower than it could be",
                f"It runs at Gen{generation} x{width}{' under load' * loaded}, and could do "
                f"Gen{best_generation} x{best_width}.",
                "# Have the card reseated, and its slot and riser checked. Details:\n"
                f"sudo lspci -vv -s {(device.pci_bus_id or '')[4:]} | grep Lnk",
                needs_admin=True,
            )


def unified_memory(machine: Machine) -> Iterator[Finding]:
    cache = machine.setup and machine.setup.page_cache_bytes
    for device in (device for device in machine.devices if device.unified_memory):
        yield Finding(
            "unified-memory",
            "info",
            f"{device.label} shares one pool of memory with the host",
            "Moving data to the CPU frees nothing here."
            + (
                f" CUDA counts {units.size(cache)} of page cache as used, though it can be"
                " reclaimed."
                if cache
                else ""
            ),
            "# Only if a load is refused for lack of memory:\nsync; echo 3 | sudo tee"
            " /proc/sys/vm/drop_caches",
        )


def deep_checks(machine: Machine) -> Iterator[Finding]:
    labels, alike = machine.labels(), defaultdict(list)
    for probe in (probe for probe in machine.probes if probe.outcome == "failed"):
        alike[probe.check, f"{probe.step}: {probe.detail}."].append(labels[probe.device])
    for (check, evidence), failed in alike.items():
        label = ", ".join(failed)
        if check == "fabric handle":
            channels = machine.system.imex_channels if machine.system else None
            yield Finding(
                "no-fabric-handles",
                "info",
                f"{label} cannot share memory through fabric handles, which only multi-node NVLink"
                " needs",
                evidence + (" There is no IMEX channel." if channels == 0 else ""),
                "# Nothing, on a single node. Otherwise the administrator must set up IMEX"
                " channels:\nls -l /dev/nvidia-caps-imex-channels",
                needs_admin=True,
            )
        else:
            yield Finding(
                "deep-check-failed",
                "error" if check in ("context", "allocation and copy") else "warning",
                f"The {check} check failed on {label}, in a fresh process",
                evidence,
                "# Unless the card is merely full or taken, the system's log may say why:\n"
                "sudo dmesg | grep -iE 'nvrm|xid'",
            )


def copy_faults(machine: Machine) -> Iterator[Finding]:
    if not (found := faults(machine)):
        return
    labels = {**machine.labels(), None: HOST_LABEL}
    copies = [f"{labels[t.device]} to {labels[t.peer]} ({t.route}): {t.outcome}" for t in found]
    between_gpus = all(transfer.route == "peer access on" for transfer in found)
    yield Finding(
        "copy-fault",
        "error" if any(transfer.outcome == "corrupt" for transfer in found) else "warning",
        "Peer access is advertised, but does not work" if between_gpus else "Copies go wrong",
        f"{units.some(copies, 7, '; ')}.",
        (
            "# This avoids it in NCCL, but not in plain copies between GPUs:\n"
            "export NCCL_P2P_DISABLE=1\n"
            if between_gpus
            else ""
        )
        + "# The driver, the IOMMU or PCIe's ACS may be the cause. For the administrator:\n"
        "sudo dmesg | grep -iE 'xid|iommu|dmar'",
        needs_admin=True,
    )


RULES: tuple[Rule, ...] = (
    gpu_lost,
    ecc_errors,
    deep_checks,
    copy_faults,
    device_busy,
    throttled,
    pcie_degraded,
    unified_memory,
)
