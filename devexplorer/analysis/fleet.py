"""A cluster: a `Machine` whose `members` are its hosts."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from devexplorer.model.errors import DevExplorerError, unknown_choice
from devexplorer.model.fields import Mark, marked
from devexplorer.model.records import Device, Host, Machine, Source
from devexplorer.model.unavailable import WHOLE_HOST


class Outlier(NamedTuple):
    """One way in which a host differs from most. `usual` is None if no value is the commonest."""

    host: str
    aspect: str
    value: str
    usual: str | None


def host_name(member: Machine) -> str:
    return member.hosts[0].name if member.hosts else ""


def why_no_answer(member: Machine) -> str | None:
    """Why a host gave no answer."""
    return next(
        (unknown.reason for unknown in member.unavailable[:1] if unknown.subject == WHOLE_HOST),
        None,
    )


def cluster_of(members: Sequence[Machine], source: Source) -> Machine:
    times = [member.taken_at for member in members if member.taken_at]
    return Machine(source, max(times, default=None), members=tuple(members))


def of_saved(saved: Sequence[Machine]) -> Machine:
    members = [member for machine in saved for member in machine.members or (machine,)]
    names = Counter(map(host_name, members))
    if twice := [name for name, count in names.items() if count > 1 or not name]:
        raise DevExplorerError(
            "Several snapshots become a cluster, but these are not of different, named hosts"
            f" ({twice[0] or 'one has no name'}). To compare two, use dx.diff."
        )
    demos = [machine.source for machine in saved if machine.source.demo]
    source = Source("cluster")
    if demos:  # recorded only if all of it was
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
    """A cluster's devices and the paths between them, as if of one machine."""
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


def cards(host: Machine) -> list[Device]:
    return [device for device in host.devices if device.parent is None]


def _counted(words: Sequence[object]) -> str:
    return ", ".join(f"{count} × {word}" for word, count in Counter(words).most_common())


def _each_card(name: str, word: Callable[[object], str]) -> Callable[[Machine], str | None]:
    def describe(host: Machine) -> str | None:
        values = {fact.device: fact.value for fact in host.properties if fact.name == name}
        known = {d.label: value for d in cards(host) if (value := values.get(d.id)) is not None}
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
    return _counted(sorted(kinds)) or None


def _nics(host: Machine) -> str | None:
    nics, gpus = ({end.id for end in ends} for ends in (host.nics, host.devices))
    kinds = sorted(k.kind for k in host.links if k.kind and k.device in gpus and k.peer in nics)
    return f"{len(nics)}{f' ({_counted(kinds)})' * bool(kinds)}" if gpus else None


def _first_host(host: Machine) -> Host:
    return host.hosts[0] if host.hosts else Host("")


# For these, none is what is usual, whatever most hosts have.
_ERROR_COUNTS = {
    "uncorrected ECC errors": _each_card("ecc_uncorrected_errors", str),
    "corrected ECC errors": _each_card("ecc_corrected_errors", str),
}
_ASPECTS: dict[str, Callable[[Machine], str | None]] = {
    "driver": lambda host: _first_host(host).driver_version,
    "GPUs": lambda host: (
        _counted(sorted(device.name or "unknown" for device in cards(host))) or "none that answers"
    ),
    "PCIe link width": _each_card("pcie_width", "x{}".format),
    **_ERROR_COUNTS,
    "topology": _topology,
    "NICs": _nics,
}


def outliers(cluster: Machine) -> Iterator[Outlier]:
    """Where a host differs from most. One with no GPU on its bus, as a head node, is no outlier."""
    hosts = [h for h in cluster.members if h.devices or (h.system and h.system.pci_gpus)]
    for aspect, describe in _ASPECTS.items():
        values = {host_name(host): value for host in hosts if (value := describe(host))}
        ranked = Counter(values.values()).most_common(2)
        if len(ranked) > 1:
            usual = ranked[0][0] if ranked[0][1] > ranked[1][1] else None
            if aspect in _ERROR_COUNTS:
                usual = "0"
            yield from (Outlier(name, aspect, v, usual) for name, v in values.items() if v != usual)
