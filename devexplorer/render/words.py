"""Values as people read them."""

import time

from devexplorer.model.records import Device, Machine, Process, Property

DASH = "–"
_PREFIXES = ("B", "KiB", "MiB", "GiB", "TiB")


def size(count: float | None) -> str:
    """Bytes as "79.6 GiB"."""
    if count is None:
        return DASH
    power = min(max(int(abs(count)).bit_length() - 1, 0) // 10, len(_PREFIXES) - 1)
    scaled = count / 1024**power
    digits = 0 if power == 0 or (power < 3 and (abs(scaled) >= 100 or scaled % 1 == 0)) else 1
    return f"{scaled:.{digits}f} {_PREFIXES[power]}"


def quantity(value: float | None, unit: str = "") -> str:
    if value is None:
        return DASH
    return f"{value:,.0f}{'' if unit in ('%', '') else ' '}{unit}"


def property_text(fact: Property) -> str:
    value = fact.value
    if fact.meaning is not None:
        return fact.meaning
    if value is None:
        return DASH
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value
    if fact.unit == "bytes":
        return size(value)
    if fact.unit == "kHz":
        return quantity(value / 1000, "MHz")
    return quantity(value, fact.unit or "")


def cuda_name(device: Device) -> str:
    if device.ordinal is not None:
        return f"cuda:{device.ordinal}"
    return "hidden" if device.hidden else DASH


def process_name(process: Process) -> str:
    if process.notebook:
        return f"{process.notebook} (PID {process.pid})"
    program, *arguments = (process.command or process.origin).split() or [""]
    script = [word for word in arguments if word.endswith(".py")]
    name = (
        (script[0] if script else program).rpartition("/")[2] if process.command else process.origin
    )
    return f"{name[:40]} (PID {process.pid})"


def moment(seconds: float | None) -> str:
    return (
        DASH if seconds is None else time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))
    )


def age(then: float) -> str:
    seconds = time.time() - then
    for unit, length in (("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"


def source_name(machine: Machine) -> str:
    """What every view carries, so that a demo or a file never passes for this machine."""
    source = machine.source
    parts = []
    if source.file:
        parts.append(f"File {source.file}")
    if source.kind != "live":
        parts.append(f"Demo {source.demo} ({source.kind})")
    return ", ".join(parts) or "This machine"


def host_facts(machine: Machine) -> list[str]:
    facts = []
    for host in machine.hosts:
        facts.append(host.name)
        if host.driver_version:
            facts.append(f"driver {host.driver_version}")
        if host.cuda_version:
            facts.append(f"CUDA {host.cuda_version}")
    return facts


def kernel_state(machine: Machine) -> str:
    kernel = machine.kernel
    if kernel is None:
        return "This source has no record of a kernel."
    if kernel.driver_initialized is None:
        reason = machine.reasons().get((None, "driver_initialized"), "no reason was recorded")
        return f"The state of CUDA in the kernel is unknown: {reason}."
    if not kernel.driver_initialized:
        return (
            "The kernel has not initialised CUDA: CUDA_VISIBLE_DEVICES can still be set, "
            "and forked workers can use the GPU."
        )
    ids = [context.device for context in machine.contexts if context.current]
    current = [f"{d.label} ({cuda_name(d)})" for d in machine.devices if d.id in ids]
    tail = f"The current device is {current[0]}." if current else "No device is current."
    return f"The kernel has initialised CUDA. {tail}"
