"""The square matrix behind every peers table and heatmap."""

from typing import Any, NamedTuple

from devexplorer.model.errors import unknown_choice
from devexplorer.model.records import Device, Machine, Nic

# Each kind's field of `Link`, and what a device is to itself.
_KINDS = {"link": ("kind", "X"), "access": ("access", None), "atomics": ("atomics", None)}
KINDS = tuple(_KINDS)


class Matrix(NamedTuple):
    ends: list[Device | Nic]
    rows: list[list[Any]]


def peer_matrix(machine: Machine, kind: str) -> Matrix:
    """Row to column. MIG slices have no links of their own, and NICs have only a link type."""
    if kind not in KINDS:
        raise unknown_choice("kind of peer table", kind, KINDS)
    field, diagonal = _KINDS[kind]
    ends: list[Device | Nic] = [device for device in machine.devices if device.parent is None]
    if kind == "link":
        ends += machine.nics
    values = {(link.device, link.peer): getattr(link, field) for link in machine.links}
    rows = [[diagonal if a is b else values.get((a.id, b.id)) for b in ends] for a in ends]
    return Matrix(ends, rows)
