"""Works out each array's role, such as parameter or gradient, from the objects that hold it."""

import re
from collections import defaultdict

from devexplorer.frameworks.base import GRADIENT_STEP, Adapter
from devexplorer.frameworks.inert import class_names, instance_dict
from devexplorer.model.memory import ROLES, Role
from devexplorer.query.kernel.memory.references import GRAPH_STEP, References


def find_roles(references: References, adapters: list[Adapter]) -> dict[int, Role]:
    """The role of each object, by ID, that is held by an object whose class implies a role."""
    starts = _starts(references, adapters)
    found: dict[int, Role] = {}
    for role in ROLES:
        pending = starts[role]
        while pending:
            if (key := pending.pop()) in references.edges and key not in found:
                found[key] = role
                pending += (
                    child
                    for step, child in references.edges[key]
                    if step is not GRAPH_STEP and step is not GRADIENT_STEP
                    if child not in references.nodes
                )
    return found


def _starts(references: References, adapters: list[Adapter]) -> dict[Role, list[int]]:
    declared = [item for adapter in adapters for item in adapter.roles.items()]
    by_type: dict[int, list[tuple[str, Role]]] = {}
    starts: dict[Role, list[int]] = defaultdict(list)
    for key, obj in references.objects.items():
        if id(kind := type(obj)) not in by_type:
            by_type[id(kind)] = [
                item
                for pattern, attributes in declared
                if any(re.fullmatch(pattern, name) for name in class_names(kind))
                for item in attributes.items()
            ]
        for attribute, role in by_type[id(kind)]:
            starts[role].append(id(instance_dict(obj).get(attribute)) if attribute else key)
    for key in references.arrays:
        starts["gradient"] += (to for step, to in references.edges[key] if step is GRADIENT_STEP)
    return starts
