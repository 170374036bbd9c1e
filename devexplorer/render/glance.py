"""A line for each device, with nothing that is slow to import."""

from devexplorer.model.records import Machine
from devexplorer.render import words


def glance(machine: Machine) -> str:
    lines = ["This machine"]
    for device in machine.devices:
        now = device.telemetry
        memory = f"{words.size(now.memory_used_bytes)} of {words.size(now.memory_total_bytes)}"
        load = words.quantity(now.utilization_percent, "%")
        name = "".join(filter(str.isprintable, device.name or words.DASH))
        lines.append(f"{device.label}  {name}  {memory}  {load}")
    return "\n".join(lines)
