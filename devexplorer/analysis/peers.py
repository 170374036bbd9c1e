"""The square matrix behind every peers table and heatmap."""

from typing import Any, NamedTuple

from devexplorer.analysis.fleet import flat
from devexplorer.analysis.measurement import headline_transfers
from devexplorer.model.errors import unknown_choice
from devexplorer.model.records import Machine

HOST_LABEL = "host"
# Each kind's field of `Link`, and the value on the diagonal.
_DECLARED = {"link": ("kind", "X"), "access": ("access", None), "atomics": ("atomics", None)}
# Each kind's field of `Transfer`.
MEASURED = {
    "bandwidth": "bandwidth_gb_per_second",
    "latency": "latency_microseconds",
    "check": "outcome",
}
KINDS = (*_DECLARED, *MEASURED)


class End(NamedTuple):
    """One end of a link: a device, a NIC or the host. The host's id is None."""

    id: str | None
    label: str
    name: str | None = None


class Matrix(NamedTuple):
    ends: list[End]
    rows: list[list[Any]]


def peer_matrix(machine: Machine, kind: str) -> Matrix:
    """One kind of value for each pair, from row to column.

    A GPU with linked tiles is replaced by them. MIG slices have no links; NICs have only a type.
    """
    if kind not in KINDS:
        raise unknown_choice("kind of peer table", kind, KINDS)
    machine = flat(machine)
    if kind in MEASURED:
        return _measured(machine, MEASURED[kind])
    field, diagonal = _DECLARED[kind]
    linked = {link.device for link in machine.links if getattr(link, field) is not None}
    tiled = {d.parent for d in machine.devices if d.kind == "tile" and d.id in linked}
    ends = [
        End(d.id, d.label, d.name)
        for d in machine.devices
        if (d.parent in tiled if d.parent else d.id not in tiled) and d.kind != "cpu"
    ]
    if kind == "link":
        ends += (End(nic.id, nic.label, nic.name) for nic in machine.nics)
    values: dict[Any, Any] = {
        (link.device, link.peer): getattr(link, field) for link in machine.links
    }
    rows = [[diagonal if a is b else values.get((a.id, b.id)) for b in ends] for a in ends]
    return Matrix(ends, rows)


def _measured(machine: Machine, field: str) -> Matrix:
    transfers = headline_transfers(machine)
    involved = {end for pair in transfers for end in pair}
    ends = [End(None, HOST_LABEL, "pinned host memory")] if None in involved else []
    ends += (
        End(device.id, device.label, device.name)
        for device in machine.devices
        if (device.id in involved if involved else device.parent is None)
    )
    rows = [[getattr(transfers.get((a.id, b.id)), field, None) for b in ends] for a in ends]
    return Matrix(ends, rows)
