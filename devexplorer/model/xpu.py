"""The group and unit of Intel's and AMD's properties, under the names that torch gives them."""

import re

from devexplorer.model.records import Property, Value

# The first pattern that is found in the name wins.
_GROUPS = {
    r"^has_": "Features",
    r"clock": "Clocks",
    r"mem|cache": "Memory",
    r"unit|_eu_|slice|group|processor|warp|regs": "Execution",
}
_UNITS = {
    r"clock": "MHz",
    r"bus_width": "bits",
    r"_memory$|(mem|cache|alloc)_size|shared_memory": "bytes",
}


def xpu_property(device: str, name: str, value: Value | list[int], source: str) -> Property:
    group, unit = (
        next((word for pattern, word in table.items() if re.search(pattern, name)), None)
        for table in (_GROUPS, _UNITS)
    )
    value = ", ".join(map(str, value)) if isinstance(value, list) else value
    meaning = (
        f"{value:#x}" if name in ("device_id", "architecture") and isinstance(value, int) else None
    )
    return Property(device, group or "Identity", name, source, value, unit, meaning)
