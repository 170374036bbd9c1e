"""The cards themselves."""

from collections import defaultdict
from collections.abc import Iterator

from devexplorer.analysis.doctor import links
from devexplorer.analysis.doctor.commands import system_log
from devexplorer.analysis.doctor.devices import named, number, smi_command, smi_id
from devexplorer.analysis.doctor.finding import Finding, Rule
from devexplorer.analysis.health import why_unresponsive
from devexplorer.analysis.pick import taken_by_another
from devexplorer.analysis.steps import (
    Magic,
    Note,
    Restart,
    Shell,
    Terminal,
)
from devexplorer.model import units
from devexplorer.model.records import Device, Machine
from devexplorer.model.unavailable import PROCESSES

_IDLE_PERCENT = 10
# The driver's own reserve belongs to no process either, nor do many of a desktop's buffers.
_UNLISTED_BYTES, _UNLISTED_SHARE, _DESKTOP_SHARE = 2 * 2**30, 0.1, 0.5
# A power cap at full draw, and clocks that someone chose, are how a card is meant to work.
_HEAT_THROTTLES = {"thermal slowdown", "hardware thermal slowdown"}
_HARMFUL_THROTTLES = {*_HEAT_THROTTLES, "hardware slowdown", "power brake"}


def _reset(machine: Machine, device: Device) -> Restart:
    """Without `-i`, nvidia-smi would reset every card."""
    if machine.is_windows() or smi_id(device) is None:
        return Restart("Restart the computer, which resets the card.")
    return Restart("", f"sudo {smi_command(device, '--gpu-reset')}")


def gpu_lost(machine: Machine) -> Iterator[Finding]:
    why = {device.id: why_unresponsive(machine, device) for device in machine.devices}
    # A card outside a working allocation is the administrator's worry more than this kernel's.
    restricted = any(host.visible_devices and host.selected_uuids for host in machine.hosts)
    used = [device for device in machine.devices if device.ordinal is not None]
    others_work = restricted and not any(why[device.id] for device in used)
    for device in machine.devices:
        if not device.parent and (reason := why[device.id]):
            yield Finding(
                "gpu-lost",
                "warning" if others_work else "error",
                f"{named(device)} does not answer",
                f"NVML: {reason}.",
                [
                    Note(
                        "For the administrator. After Xid 79 the card has left the bus: check its"
                        " power and seating."
                    ),
                    system_log(machine),
                    Note("After others, such as Xid 119, a reset may be enough."),
                    _reset(machine, device),
                ],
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
                [Magic("pick")],
            )


def ecc_errors(machine: Machine) -> Iterator[Finding]:
    for device in machine.devices:
        count, lifetime, pending, failed = (
            number(machine, device, name)
            for name in (
                "ecc_uncorrected_errors",
                "ecc_lifetime_uncorrected_errors",
                "row_remap_pending",
                "row_remap_failed",
            )
        )
        if pending and count == lifetime == 0 and not failed:
            yield Finding(
                "ecc-errors",
                "info",
                f"{named(device)} will replace a row of its memory at its next reset",
                "All of its errors were corrected, so no result was harmed.",
                [
                    Note("Nothing urgent. For the administrator, once the card is idle:"),
                    _reset(machine, device),
                ],
                needs_admin=True,
            )
        elif count or pending or failed:
            told = (
                (count is not None, f"Uncorrected errors since the driver was loaded: {count}."),
                (pending, "A repair waits for a reset."),
                (failed, "A repair has failed, so the card needs replacing."),
            )
            yield Finding(
                "ecc-errors",
                "error" if count or failed else "warning",
                f"{named(device)} has memory faults",
                " ".join(sentence for applies, sentence in told if applies),
                [
                    Note("Distrust recent results. For the administrator, once the card is idle:"),
                    _reset(machine, device),
                ],
                needs_restart=True,
                needs_admin=True,
            )


def harmful_throttles(device: Device) -> list[str]:
    return [r for r in device.telemetry.throttle_reasons or () if r in _HARMFUL_THROTTLES]


def throttled(machine: Machine) -> Iterator[Finding]:
    for device in machine.devices:
        now = device.telemetry
        if reasons := harmful_throttles(device):
            hot = not _HEAT_THROTTLES.isdisjoint(reasons)
            parts = "fans and airflow" if hot else "power cables and supply"
            clock, best = now.sm_clock_mhz, number(machine, device, "max_sm_clock_mhz")
            state = [f"{now.temperature_celsius} °C"] * (now.temperature_celsius is not None)
            state += [f"{clock}{f' of {best}' * bool(best)} MHz"] * (clock is not None)
            yield Finding(
                "throttled",
                "warning",
                f"{device.label} is slowed down by {'heat' if hot else 'its power supply or heat'}",
                f"The driver gives: {', '.join(reasons)}."
                + f" It is at {' and '.join(state)}." * bool(state),
                [
                    Note(f"Have its {parts} checked. Details:"),
                    Shell(smi_command(device, "-q -d PERFORMANCE,TEMPERATURE,POWER")),
                ],
                needs_admin=True,
            )


def unlisted_memory(machine: Machine) -> Iterator[Finding]:
    system = machine.system
    if machine.is_windows() or (system and (system.container or system.wsl)):
        return  # the driver hides processes, or their sizes
    held = [(d, size) for d in machine.devices if (size := _unlisted_bytes(machine, d))]
    if not held:
        return
    minors = [number(machine, device, "device_minor_number") for device, _ in held]
    nodes = "/dev/nvidia[0-9]*" if None in minors else " ".join(f"/dev/nvidia{n}" for n in minors)
    sizes = [f"{units.size(size)} of {device.label}" for device, size in held]
    yield Finding(
        "unlisted-memory",
        "warning" if system else "info",  # a report does not tell if it is a container's
        f"No listed process holds {units.some(sizes)}",
        "That is normal in a container, where processes are hidden. "
        * (not system)
        + "On a host, what is left of a killed job, such as a data loader's workers, can keep an"
        " idle card's memory.",
        [
            Note("This lists the processes that have a card open. End those that are left over."),
            Terminal(f"sudo fuser -v {nodes}"),
        ],
    )


def _unlisted_bytes(machine: Machine, device: Device) -> int | None:
    """An idle card's memory that its processes do not account for, if that is much."""
    now = device.telemetry
    here = [process for process in machine.processes if process.device == device.id]
    sizes = [process.memory_bytes for process in here if process.memory_bytes is not None]
    moments = {sample.time for sample in machine.samples if sample.device == device.id}
    kernel_is_hidden = device.id in machine.with_context() and not any(
        process.origin == "this kernel" for process in here
    )
    if (
        now.memory_used_bytes is None
        or now.utilization_percent is None  # as under MIG, whose processes are often hidden
        or now.utilization_percent > _IDLE_PERCENT
        or device.unified_memory
        or len(sizes) < len(here)
        or (device.id, PROCESSES) in machine.reasons()
        or kernel_is_hidden
        # The figures and the list may be of different moments.
        or (machine.source.kind == "report" and len(moments) > 1)
        or machine.span
        or why_unresponsive(machine, device)
    ):
        return None
    unlisted = now.memory_used_bytes - sum(sizes)
    share = _DESKTOP_SHARE if any("graphics" in p.kind for p in here) else _UNLISTED_SHARE
    least = max(_UNLISTED_BYTES, share * (now.memory_total_bytes or 0))
    return unlisted if unlisted >= least else None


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
            [Note("Nothing.")]
            if machine.is_windows()
            else [
                Note("Only if a load is refused for lack of memory:"),
                Terminal("sync; echo 3 | sudo tee /proc/sys/vm/drop_caches"),
            ],
        )


def deep_checks(machine: Machine) -> Iterator[Finding]:
    labels, alike = machine.labels(), defaultdict(list)
    for probe in (probe for probe in machine.probes if probe.outcome == "failed"):
        told = ": ".join(filter(None, (probe.step, probe.detail))) or "It gave no reason"
        alike[probe.check, f"{told}."].append(labels[probe.device])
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
                [
                    Note(
                        "Nothing, on a single node. Otherwise the administrator must set up IMEX"
                        " channels."
                    ),
                    *[Shell("ls -l /dev/nvidia-caps-imex-channels")] * (not machine.is_windows()),
                ],
                needs_admin=True,
            )
        else:
            yield Finding(
                "deep-check-failed",
                "error" if check in ("context", "allocation and copy") else "warning",
                f"The {check} check failed on {label}, in a fresh process",
                evidence,
                [
                    Note("Unless the card is merely full or taken, the system's log may say why:"),
                    system_log(machine),
                ],
            )


RULES: tuple[Rule, ...] = (
    gpu_lost,
    ecc_errors,
    deep_checks,
    *links.RULES,
    device_busy,
    throttled,
    unlisted_memory,
    unified_memory,
)
