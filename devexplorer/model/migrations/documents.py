"""Reading JSON whose shape has not been checked yet."""

from typing import Any

Json = dict[str, Any]


def objects(parent: Json, key: str) -> list[Json]:
    """The objects in a list. Anything of another shape is left for `decode` to report."""
    items = parent.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
