"""The out-of-memory record of a version 2 file, in today's form."""

from devexplorer.model.memory import MODEL_ROLES
from devexplorer.model.migrations.documents import Json, objects
from devexplorer.model.variable_paths import as_typed


def convert_failure(failure: Json) -> None:
    """One group was called `unused`, and a pin was the item of a list in a fix's code."""
    if isinstance(step := failure.get("step"), dict) and step.get("phase") == "optimizer step":
        step["phase"] = "optimizer"
    for keeper in objects(failure, "keepers"):
        if keeper.get("use") == "unused":
            del keeper["use"]
    for pin in objects(failure, "pins"):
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
