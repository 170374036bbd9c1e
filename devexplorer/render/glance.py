"""A line for each device, with nothing that is slow to import."""

from typing import Any

from devexplorer.render import words


def glance(devices: dict[str, dict[str, Any]]) -> str:
    lines = ["This machine"]
    for label, now in devices.items():
        used, total = (words.size(now[f"memory_{part}_bytes"]) for part in ("used", "total"))
        load = words.quantity(now["utilization_percent"], "%")
        name = "".join(filter(str.isprintable, now["name"] or words.DASH))
        lines.append(f"{label}  {name}  {used} of {total}  {load}")
    return "\n".join(lines)
