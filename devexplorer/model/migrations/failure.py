"""Converts the out-of-memory record of a version 1 or 2 file to the current format."""

from devexplorer.model.memory import MODEL_ROLES
from devexplorer.model.migrations.documents import Json, objects
from devexplorer.model.variable_paths import as_typed

_RENAMED = {"keepers": "result_owners", "pins": "segment_owners", "neighbour": "other_process"}


def convert_failure(failure: Json) -> None:
    """Rename the old fields in place, and turn the single `unused` group into `groups`."""
    if isinstance(step := failure.get("step"), dict) and step.get("phase") == "optimizer step":
        step["phase"] = "optimizer"
    for owner in objects(failure, "keepers"):
        owner["iterations"] = owner.pop("passes", 0)
        if owner.get("use") == "unused":
            del owner["use"]
    for owner in objects(failure, "pins"):  # the expression was an item of a list in a fix's code
        if isinstance(expression := owner.get("expression"), str):
            owner["expression"] = expression.removeprefix("*").removesuffix(".parameters()")
    failure |= {new: failure.pop(old) for old, new in _RENAMED.items() if old in failure}
    if isinstance(group := failure.pop("unused", None), dict):
        names = group.get("variables")
        if isinstance(names, list):
            group["expressions"] = [as_typed(str(name), str(name)) for name in names]
        if group.get("role") in MODEL_ROLES:  # how much of it is weights was not saved
            group["weight_bytes"] = group.get("bytes")
        trainable, held = failure.get("trainable_bytes"), group.get("bytes")
        if group.get("role") == "parameter" and type(trainable) is type(held) is int:
            failure["trainable_bytes"] = max(trainable - held, 0)  # it included all models
        total = {"device": failure.get("device"), "role": group.get("role"), "bytes": held}
        failure |= {"groups": [group], "spare_roles": [total]}
