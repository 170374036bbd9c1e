"""Versions 1 and 2 kept a recording's only profile at the top level."""

from devexplorer.model.migrations.documents import Json, objects

_PROFILE_KEYS = (
    *("allocator_changes", "peak_parts", "memory_timelines"),
    *("trace", "lanes", "coverage", "lines", "stalls", "gpu_times"),
)
_NEW_KEYS = {"losses": "stalls", "card_users": "gpu_users"}
_NEW_VALUES = {
    "first pass": "first iteration",
    "stalled": "shared",
    "matrix products": "matmuls",
    "kernel": "self",
}


def convert_recording(machine: Json) -> None:
    machine |= {new: machine.pop(old) for old, new in _NEW_KEYS.items() if old in machine}
    totals = [total for time in objects(machine, "gpu_times") for total in objects(time, "totals")]
    for row in (*objects(machine, "stalls"), *totals, *objects(machine, "gpu_users")):
        for key in row.keys() & {"kind", "relation"}:
            row[key] = _NEW_VALUES.get(str(row[key]), row[key])
    profile = {key: machine.pop(key) for key in _PROFILE_KEYS if key in machine}
    if profile or machine.get("span"):
        kernel = machine.get("kernel")
        pid = kernel.get("pid") if isinstance(kernel, dict) else None
        machine["profiles"] = [{"pid": pid, **profile}]
