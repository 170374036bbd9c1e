"""Brings the JSON of a file that an earlier release saved up to today's records.

Such a file may say why a value is unknown only in words. The patterns here match those releases'
wordings, and so must stay as they are when today's messages change.
"""

import re
from typing import Any

from devexplorer.model.memory import MODEL_ROLES
from devexplorer.model.missing import Cause
from devexplorer.model.unavailable import ALLOCATOR, PROCESSES, REPORT, STREAMS
from devexplorer.model.variable_paths import as_typed

# The first pattern that is found wins.
_CAUSES = {
    r" hung \(": Cause.HUNG,
    r" crashed ": Cause.CRASHED,
    r"^no NVIDIA driver is installed \(": Cause.NO_DRIVER,
    r"^not supported by this ": Cause.NOT_SUPPORTED,
    r"^no permission": Cause.NO_PERMISSION,
    r"^the GPU is lost": Cause.GPU_LOST,
    r"^no answer yet: ": Cause.STARTING,
    r"^GPM needs two readings": Cause.TOO_EARLY,
    r"^torch's build for XPU or ROCm finds no|^SYCL lists no device": Cause.NONE_LISTED,
}
_SYMPTOMS = {"fork": "bad fork", "libraries": "mixed libraries", "shared memory": "shared memory"}
_TOPICS = {r" allocator$": ALLOCATOR, r" streams$": STREAMS, r"^processes [0-9]": PROCESSES}


def migrate(document: dict[str, Any]) -> None:
    """Edit a file's content in place. Anything of the wrong shape is left for `decode` to name."""
    for machine in (document, *_objects(document, "members")):
        for entry in _objects(machine, "unavailable"):
            if "cause" not in entry:
                _add_cause(entry)
        setup = machine.get("setup")
        if isinstance(setup, dict) and (symptom := _SYMPTOMS.get(str(setup.get("symptom")))):
            machine.setdefault("errors", [{"symptom": symptom}])  # of the kernel's last error
        if isinstance(failure := machine.get("memory_failure"), dict):
            _convert_failure(failure)


def _objects(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = parent.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _convert_failure(failure: dict[str, Any]) -> None:
    """One group was called `unused`, and a pin was the item of a list in a fix's code."""
    for keeper in _objects(failure, "keepers"):
        if keeper.get("use") == "unused":
            del keeper["use"]
    for pin in _objects(failure, "pins"):
        if isinstance(expression := pin.get("expression"), str):
            pin["expression"] = expression.removeprefix("*").removesuffix(".parameters()")
    if isinstance(group := failure.pop("unused", None), dict):
        names = group.get("variables")
        if isinstance(names, list):
            group["expressions"] = [as_typed(str(name), str(name)) for name in names]
        if group.get("role") in MODEL_ROLES:  # how much of it is weights was not saved
            group["weight_bytes"] = group.get("bytes")
        trainable, held = failure.get("trainable_bytes"), group.get("bytes")
        if group.get("role") == "parameter" and type(trainable) is type(held) is int:
            failure["trainable_bytes"] = max(trainable - held, 0)  # it counted every model's
        total = {
            "device": failure.get("device"),
            "role": group.get("role"),
            "bytes": group.get("bytes"),
        }
        failure |= {"groups": [group], "spare_roles": [total]}


def _add_cause(entry: dict[str, Any]) -> None:
    field, reason = str(entry.get("field")), str(entry.get("reason"))
    entry["cause"] = next(
        (c for sign, c in _CAUSES.items() if re.search(sign, reason)), Cause.OTHER
    )
    entry["topic"] = next((t for sign, t in _TOPICS.items() if re.search(sign, field)), None)
    if field == REPORT:  # "FILE, line 3: ..." or "FORMAT (FILE, line 3) ..."
        in_brackets = re.findall(r"\((.{1,4096}?), line [0-9]+\)", reason)
        entry["files"] = in_brackets or re.findall(r"(?s)^(.+), line [0-9]", reason)
