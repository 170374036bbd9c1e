"""A cluster: a `Machine` whose `members` are its hosts."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from devexplorer.model.errors import DevExplorerError, unknown_choice
from devexplorer.model.fields import Mark, marked
from devexplorer.model.records import Device, Machine, Source
from devexplorer.model.unavailable import WHOLE_HOST


class Outlier(NamedTuple):
    """One way in which a host differs from most. `usual` is None if there is a tie."""

    host: str
    aspect: str
    value: str
    usual: str | None


def host_name(member: Machine) -> str:
    return member.hosts[0].name if member.hosts else ""


def why_no_answer(member: Machine) -> str | None:
    """Why a host did not respond, or None if it did."""
    return next((u.reason for u in member.unavailable[:1] if u.subject == WHOLE_HOST), None)


def cluster_of(members: Sequence[Machine], source: Source) -> Machine:
    times = [member.taken_at for member in members if member.taken_at]
    return Machine(source, max(times, default=None), members=tuple(members))


def of_saved(saved: Sequence[Machine]) -> Machine:
    members = [member for machine in saved for member in machine.members or (machine,)]
    names = Counter(map(host_name, members))
    if twice := [name for name, count in names.items() if count > 1 or not name]:
        problem = f"{twice[0]!r} appears twice" if twice[0] else "one has no host name"
        raise DevExplorerError(
            f"Cannot load these snapshots as a cluster: each must be from a different host, but"
            f" {problem}. To compare two snapshots, use `dx.diff(a, b)`."
        )
    demos = [machine.source for machine in saved if machine.source.demo]
    source = Source("cluster")
    if demos:  # the cluster counts as recorded only if every demo in it is
        kind = next((demo.kind for demo in demos if demo.kind == "modelled"), demos[0].kind)
        source = Source(kind, ", ".join(demo.demo or "" for demo in demos))
    workers = tuple(worker for machine in saved for worker in machine.workers)
    return replace(cluster_of(members, source), workers=workers)


def member(cluster: Machine, name: str) -> Machine:
    """One host on its own, still named after the cluster's source."""
    hosts = {host_name(host): host for host in cluster.members or (cluster,)}
    if name not in hosts:
        raise unknown_choice("host", name, hosts)
    return replace(hosts[name], source=cluster.source)


def qualified(host: Machine) -> Machine:
    """The host with labels such as "host:GPU0"."""
    name = host_name(host)
    return replace(
        host,
        devices=tuple(replace(d, label=f"{name}:{d.label}", host=name) for d in host.devices),
        nics=tuple(replace(nic, label=f"{name}:{nic.label}") for nic in host.nics),
    )


def flat(machine: Machine) -> Machine:
    """A cluster's devices and their links, as if they were in one machine."""
    if not machine.members:
        return machine
    tables: dict[str, list[object]] = {
        name: [] for name in ("devices", "nics", "links", "transfers")
    }
    for host in map(qualified, machine.members):
        labels = host.labels()
        for name, rows in tables.items():
            for row in getattr(host, name):
                ends = (key for key in marked(type(row), Mark.DEVICE_ID) if getattr(row, key))
                rows.append(replace(row, **{key: labels[getattr(row, key)] for key in ends}))
    hosts = tuple(host for each in machine.members for host in each.hosts)
    joined: dict[str, Any] = {name: tuple(rows) for name, rows in tables.items()}
    return replace(machine, members=(), hosts=hosts, **joined)


def whole_gpus(host: Machine) -> list[Device]:
    """The devices, without MIG slices and tiles."""
    return [device for device in host.devices if device.parent is None]


def counted(words: Sequence[object]) -> str:
    return ", ".join(f"{count} × {word}" for word, count in Counter(words).most_common())


def _each_gpu(name: str, word: Callable[[object], str]) -> Callable[[Machine], str | None]:
    def describe(host: Machine) -> str | None:
        values = {prop.device: prop.value for prop in host.properties if prop.name == name}
        known = {d.label: values[d.id] for d in whole_gpus(host) if values.get(d.id) is not None}
        if not known:
            return None
        usual = max(Counter(known.values()).items(), key=lambda pair: (pair[1], not pair[0]))[0]
        odd = [f"{label}: {word(value)}" for label, value in known.items() if value != usual]
        return word(usual) + (f", but {', '.join(odd)}" if odd else "")

    return describe


def _topology(host: Machine) -> str | None:
    ids = {device.id for device in host.devices}
    kinds = [
        link.kind
        for link in host.links
        if link.kind and link.device in ids and link.peer in ids and link.device < link.peer
    ]
    return counted(sorted(kinds)) or None


def _nics(host: Machine) -> str | None:
    nics, gpus = ({end.id for end in ends} for ends in (host.nics, host.devices))
    kinds = sorted(k.kind for k in host.links if k.kind and k.device in gpus and k.peer in nics)
    return f"{len(nics)}{f' ({counted(kinds)})' * bool(kinds)}" if gpus else None


# For these, the usual value is always 0, even if most hosts have errors.
_ERROR_COUNTS = {
    "uncorrected ECC errors": _each_gpu("ecc_uncorrected_errors", str),
    "corrected ECC errors": _each_gpu("ecc_corrected_errors", str),
}
_ASPECTS: dict[str, Callable[[Machine], str | None]] = {
    "driver": lambda host: host.hosts[0].driver_version if host.hosts else None,
    "GPUs": lambda host: (
        counted(sorted(gpu.name or "unknown" for gpu in whole_gpus(host))) or "none that answers"
    ),
    "PCIe link width": _each_gpu("pcie_width", "x{}".format),
    **_ERROR_COUNTS,
    "topology": _topology,
    "NICs": _nics,
}


def outliers(cluster: Machine) -> Iterator[Outlier]:
    """Where a host differs from most. Hosts without a GPU, such as head nodes, are skipped."""
    hosts = [h for h in cluster.members if h.devices or (h.system and h.system.pci_gpus)]
    for aspect, describe in _ASPECTS.items():
        values = {host_name(host): value for host in hosts if (value := describe(host))}
        ranked = Counter(values.values()).most_common(2)
        if len(ranked) > 1:
            usual = ranked[0][0] if ranked[0][1] > ranked[1][1] else None
            if aspect in _ERROR_COUNTS:
                usual = "0"
            yield from (Outlier(name, aspect, v, usual) for name, v in values.items() if v != usual)
