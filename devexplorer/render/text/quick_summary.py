"""A line for each device, with nothing that is slow to import."""

from typing import Any

from devexplorer.model import units


def quick_summary(devices: dict[str, dict[str, Any]]) -> str:
    lines = ["This machine"]
    for label, now in devices.items():
        used, total = (units.size(now[f"memory_{part}_bytes"]) for part in ("used", "total"))
        load = units.quantity(now["utilization_percent"], "%")
        name = "".join(filter(str.isprintable, now["name"] or units.DASH))
        lines.append(f"{label}  {name}  {used} of {total}  {load}")
    return "\n".join(lines)
