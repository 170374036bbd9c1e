"""A snapshot's tables."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from devexplorer.analysis.fleet import Outlier, host_name, outliers, qualified
from devexplorer.analysis.memory.ledger import ledger
from devexplorer.analysis.peers import HOST_LABEL, peer_matrix
from devexplorer.analysis.support import built_with, support
from devexplorer.model.interrupts import uninterrupted
from devexplorer.model.records import Machine, Telemetry
from devexplorer.model.setup import BUILD_FIELDS
from devexplorer.render import formatting
from devexplorer.render.tables.frames import (
    ANYTHING,
    FLAG,
    INTEGER,
    NUMBER,
    TEXT,
    plain_table,
    table,
)
from devexplorer.render.views import fleet

with uninterrupted():
    import pandas as pd

_DEVICE = {
    "name": TEXT,
    "ordinal": INTEGER,
    "smi_index": INTEGER,
    "uuid": TEXT,
    "pci_bus_id": TEXT,
    "hidden": FLAG,
    "host": TEXT,
    "vendor": TEXT,
    "backend": TEXT,
    "kind": TEXT,
    "parent": TEXT,
    "compute_capability": TEXT,
    "cpu_affinity": TEXT,
    "numa_affinity": TEXT,
    "unified_memory": FLAG,
}
_TELEMETRY = {
    name: {int | None: INTEGER, float | None: NUMBER}.get(kind, TEXT)
    for name, kind in Telemetry.__annotations__.items()
}


def _telemetry(values: Telemetry) -> dict[str, Any]:
    return {name: getattr(values, name) for name in _TELEMETRY}


def devices(machine: Machine) -> pd.DataFrame:
    rows = ((d, {"device": d.id, **_telemetry(d.telemetry)}) for d in machine.devices)
    return table(machine, {"device": TEXT, **_DEVICE, **_TELEMETRY}, rows).set_index("device")


def properties(machine: Machine) -> pd.DataFrame:
    columns = dict.fromkeys(("device", "group", "name", "value", "unit", "text", "source"), TEXT)
    rows = (
        (fact, {"text": None if fact.value is None else formatting.property_text(fact)})
        for fact in machine.properties
    )
    return table(machine, {**columns, "value": ANYTHING}, rows)


def processes(machine: Machine) -> pd.DataFrame:
    columns = {
        "device": TEXT,
        "pid": INTEGER,
        "user": TEXT,
        "command": TEXT,
        "memory_bytes": INTEGER,
        "kind": TEXT,
        "this_kernel": FLAG,
        "origin": TEXT,
        "notebook": TEXT,
    }
    rows = ((p, {"this_kernel": p.origin == "this kernel"}) for p in machine.processes)
    return table(machine, columns, rows)


def contexts(machine: Machine) -> pd.DataFrame:
    columns = {
        "device": TEXT,
        "driver_initialized": FLAG,
        "state": TEXT,
        "current": FLAG,
        "scheduling": TEXT,
        "note": TEXT,
    }
    cuda = machine.kernel and machine.kernel.driver_initialized
    # Other vendors' devices have a row only once torch has initialised their back end.
    others = {device.id for device in machine.other_devices()}
    rows = ((c, {"driver_initialized": c.device in others or cuda}) for c in machine.contexts)
    return table(machine, columns, rows)


def streams(machine: Machine) -> pd.DataFrame:
    columns = {
        "device": TEXT,
        "names": TEXT,
        "framework": TEXT,
        "roles": TEXT,
        "id": INTEGER,
        "priority": INTEGER,
        "flags": TEXT,
        "state": TEXT,
        "handle": INTEGER,
        "note": TEXT,
    }
    return plain_table(machine, machine.streams, **columns)


def memory(machine: Machine) -> pd.DataFrame:
    rows = ((entry, {"device": d.id}) for d in machine.devices for entry in ledger(machine, d))
    return table(machine, {"device": TEXT, "part": TEXT, "bytes": INTEGER}, rows)


def _sizes(*names: str) -> dict[str, str]:
    return {f"{name}_bytes": INTEGER for name in names}


def allocators(machine: Machine) -> pd.DataFrame:
    sizes = _sizes("allocated", "reserved", "cached", "releasable", "fragmented", "limit")
    return plain_table(machine, machine.allocators, device=TEXT, framework=TEXT, **sizes)


def allocator_stats(machine: Machine) -> pd.DataFrame:
    names = dict.fromkeys(("device", "framework", "measure", "pool"), TEXT)
    sizes = _sizes("current", "peak", "total_allocated", "total_freed")
    return plain_table(machine, machine.allocator_stats, **names, **sizes)


def segments(machine: Machine) -> pd.DataFrame:
    names = dict.fromkeys(("device", "framework", "pool"), TEXT)
    return plain_table(
        machine, machine.segments, **names, stream_handle=INTEGER, **_sizes("size", "cached")
    )


def holders(machine: Machine) -> pd.DataFrame:
    names = dict.fromkeys(("device", "root", "variable", "framework"), TEXT)
    flags = dict.fromkeys(("small_view", "keeps_graph", "hidden"), FLAG)
    return plain_table(
        machine,
        machine.holders,
        path=TEXT,
        bytes=INTEGER,
        **names,
        shape=ANYTHING,
        dtype=TEXT,
        **flags,
    )


def shares(machine: Machine) -> pd.DataFrame:
    names = dict.fromkeys(("variable", "root", "device"), TEXT)
    return plain_table(
        machine, machine.shares, **names, **_sizes("alone", "shared"), storages=INTEGER
    )


def libraries(machine: Machine) -> pd.DataFrame:
    columns = dict.fromkeys(("name", "family", "version", "origin", "path", "built_with"), TEXT)
    rows = (
        (library, {"built_with": built_with(machine, library)}) for library in machine.libraries
    )
    return table(machine, {**columns, "deleted": FLAG}, rows)


def frameworks(machine: Machine) -> pd.DataFrame:
    names = (*BUILD_FIELDS, "architectures", "configuration")
    return plain_table(
        machine,
        machine.frameworks,
        name=TEXT,
        version=TEXT,
        imported=FLAG,
        **dict.fromkeys(names, TEXT),
    )


def capabilities(machine: Machine) -> pd.DataFrame:
    return plain_table(
        machine, support(machine), device=TEXT, framework=TEXT, feature=TEXT, value=ANYTHING
    )


def entry_points(machine: Machine) -> pd.DataFrame:
    names = dict.fromkeys(("name", "library", "feature", "status", "via", "version"), TEXT)
    return plain_table(machine, machine.entry_points, **names, required=FLAG)


def initialization(machine: Machine) -> pd.DataFrame:
    return plain_table(
        machine, machine.init_states, name=TEXT, value=FLAG, cell=INTEGER, imports=TEXT
    )


def checks(machine: Machine) -> pd.DataFrame:
    return plain_table(
        machine,
        machine.probes,
        **dict.fromkeys(("device", "check", "outcome", "step", "detail"), TEXT),
    )


def outcomes(rows: list[tuple[Any, ...]], figures: Iterable[str]) -> pd.DataFrame:
    """What an action did: device, framework, and its figures."""
    columns = {"device": TEXT, "framework": TEXT, **dict.fromkeys(figures, INTEGER)}
    return pd.DataFrame(rows, columns=list(columns)).astype(columns)


def samples(machine: Machine) -> pd.DataFrame:
    """Column by column, since a week's log has millions of rows."""
    frame, labels = table(machine, {}, ()), machine.labels()
    frame["time"] = pd.Series([sample.time for sample in machine.samples], dtype="float64")
    frame["device"] = pd.Series([labels[sample.device] for sample in machine.samples], dtype=TEXT)
    positions: dict[int, int] = {}  # a log's equal readings are one object
    readings = [sample.telemetry for sample in machine.samples]
    order = [positions.setdefault(id(reading), len(positions)) for reading in readings]
    taken = pd.Series(order, dtype="int64").to_numpy()
    distinct = list({id(reading): reading for reading in readings}.values())
    for name, dtype in _TELEMETRY.items():
        values = list(map(attrgetter(name), distinct))
        if dtype == TEXT:
            values = [None if value is None else ", ".join(value) for value in values]
        column = pd.Series(
            values if any(v is not None for v in values) else pd.NA, range(len(values)), dtype
        )
        frame[name] = column.array.take(taken)
    frame["time"] = pd.to_datetime(frame["time"], unit="s", utc=True).dt.round("ms")
    return frame


def transfers(machine: Machine) -> pd.DataFrame:
    labels = {**machine.labels(), None: HOST_LABEL}
    columns = {"source": TEXT, "target": TEXT, "route": TEXT, "advertised": FLAG, "outcome": TEXT}
    columns |= dict.fromkeys(("bandwidth_gb_per_second", "latency_microseconds"), NUMBER)
    rows = ((t, {"source": labels[t.device], "target": labels[t.peer]}) for t in machine.transfers)
    return table(machine, {**columns, "size_bytes": INTEGER, "note": TEXT}, rows)


def hosts(machine: Machine) -> pd.DataFrame:
    versions = dict.fromkeys(("driver_version", "cuda_version", "problem"), TEXT)
    return plain_table(machine, fleet.host_rows(machine), host=TEXT, gpus=INTEGER, **versions)


def workers(machine: Machine) -> pd.DataFrame:
    seen = fleet.worker_devices(machine)
    rows = ((w, {"worker": w.name, "devices": seen[w.name]}) for w in machine.workers)
    return table(machine, dict.fromkeys(("host", "worker", "devices", "problem"), TEXT), rows)


def odd_ones(machine: Machine) -> pd.DataFrame:
    return plain_table(machine, outliers(machine), **dict.fromkeys(Outlier._fields, TEXT))


def unavailable(machine: Machine) -> pd.DataFrame:
    columns = dict.fromkeys(("device", "field", "reason"), TEXT)
    return plain_table(machine, machine.unavailable, **columns)


def peers(machine: Machine, kind: str) -> pd.DataFrame:
    matrix = peer_matrix(machine, kind)
    labels = [end.label for end in matrix.ends]
    dtype = {"link": TEXT, "check": TEXT, "bandwidth": NUMBER, "latency": NUMBER}.get(kind, FLAG)
    frame = pd.DataFrame(matrix.rows, index=labels, columns=labels, dtype=dtype)
    frame.attrs["source"] = formatting.source_name(machine)
    return frame


def by_name(machine: Machine, name: str, *arguments: str) -> pd.DataFrame:
    """One of this module's tables. A cluster's is its hosts', one under the other."""
    build: Callable[..., pd.DataFrame] = globals()[name]
    if not machine.members or build in (hosts, workers, odd_ones, peers):
        return build(machine, *arguments)
    frames = [build(qualified(host)) for host in machine.members]
    frame = pd.concat([f for f in frames if len(f)] or frames[:1], ignore_index=name != "devices")
    if "host" not in frame:
        names = [
            host_name(host)
            for host, f in zip(machine.members, frames, strict=True)
            for _ in range(len(f))
        ]
        frame.insert(0, "host", pd.Series(names, dtype=TEXT))
    frame.attrs["source"] = formatting.source_name(machine)
    return frame
