"""The group and unit of an Intel device's properties, under the names that torch.xpu gives them."""

import re

from devexplorer.model.records import Property, Value

# The first pattern that is found in the name wins.
_GROUPS = {
    r"clock": "Clocks",
    r"mem|cache": "Memory",
    r"^has_": "Features",
    r"unit|_eu_|slice|group": "Execution",
}
_UNITS = {r"clock": "MHz", r"bus_width": "bits", r"_memory$|(mem|cache)_size": "bytes"}


def xpu_property(device: str, name: str, value: Value, source: str) -> Property:
    group, unit = (
        next((word for pattern, word in table.items() if re.search(pattern, name)), None)
        for table in (_GROUPS, _UNITS)
    )
    meaning = f"{value:#x}" if name == "device_id" and isinstance(value, int) else None
    return Property(device, group or "Identity", name, source, value, unit, meaning)
