"""The group and unit of Intel's and AMD's properties, under the names that torch gives them."""

from devexplorer.model.cuda_attributes import first_rule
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
    group, unit = first_rule(_GROUPS, name) or "Identity", first_rule(_UNITS, name)
    value = ", ".join(map(str, value)) if isinstance(value, list) else value
    is_code = name in ("device_id", "architecture") and isinstance(value, int)
    return Property(device, group, name, source, value, unit, f"{value:#x}" if is_code else None)
