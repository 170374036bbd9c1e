"""What the cluster views show: a heatmap of hosts by GPUs, and rows for hosts and workers."""

from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

from devexplorer.analysis import fleet
from devexplorer.analysis.lookup import why_no_devices
from devexplorer.model import units
from devexplorer.model.errors import unknown_choice
from devexplorer.model.identity import uuid_digits
from devexplorer.model.records import Device, Machine, Telemetry
from devexplorer.render import formatting
from devexplorer.render.views.heatmap import UNKNOWN, Cell, Heatmap, Swatch, graded


class Metric(NamedTuple):
    title: str
    unit: str
    steps: tuple[int, ...]
    read: Callable[[Telemetry], float | None]


def _share(part: float | None, whole: float | None) -> float | None:
    return 100 * part / whole if part is not None and whole else None


_PERCENTS = (5, 20, 35, 50, 65, 80, 95)
METRICS = {
    "memory": Metric(
        "Memory in use", "%", _PERCENTS, lambda t: _share(t.memory_used_bytes, t.memory_total_bytes)
    ),
    "utilization": Metric("Utilization", "%", _PERCENTS, lambda t: t.utilization_percent),
    "temperature": Metric(
        "Temperature", "°C", (35, 45, 55, 65, 72, 79, 86), lambda t: t.temperature_celsius
    ),
    "power": Metric(
        "Share of power limit", "%", _PERCENTS, lambda t: _share(t.power_watts, t.power_limit_watts)
    ),
}
_NO_GPU = Swatch("", "no such GPU on this host", "#eef0f2", UNKNOWN.ink)
_SILENT = UNKNOWN._replace(text="?", meaning="the host did not respond")


def fleet_heatmap(cluster: Machine, name: str) -> Heatmap:
    if name not in METRICS:
        raise unknown_choice("fleet metric", name, METRICS)
    metric, hosts = METRICS[name], cluster.members or (cluster,)
    largest_first = sorted(hosts, key=lambda host: -len(host.devices))
    columns = list(dict.fromkeys(d.label for h in largest_first for d in fleet.whole_gpus(h)))
    ranked: dict[Swatch, float] = {}

    def cell(host: Machine, label: str, device: Device | None) -> Cell:
        place = f"{fleet.host_name(host)}:{label}"
        value = None if device is None else metric.read(device.telemetry)
        if value is None:
            swatch = UNKNOWN if device else _SILENT if fleet.why_no_answer(host) else _NO_GPU
            ranked[swatch] = -1
            return Cell(swatch, f"{place}: {fleet.why_no_answer(host) or swatch.meaning}")
        rank = bisect_right(metric.steps, round(value))
        bounds = metric.steps[max(rank - 1, 0) : rank + 1]
        key = graded(len(metric.steps) - rank, bounds, round(value))
        ranked[key] = rank
        tooltip = f"{place}: {units.quantity(value, metric.unit)}"
        return Cell(key._replace(text=f"{value:.0f}"), tooltip)

    rows = []
    for host in hosts:
        devices = {device.label: device for device in host.devices}
        rows.append([cell(host, label, devices.get(label)) for label in columns])
    return Heatmap(
        f"{metric.title}, {metric.unit}",
        formatting.source_name(cluster),
        [fleet.host_name(host) for host in hosts],
        rows,
        sorted(ranked, key=ranked.__getitem__, reverse=True),
        None if columns else "No host reported a GPU. The Doctor tab says why.",
        columns,
    )


class HostRow(NamedTuple):
    host: str | None
    gpus: int | None
    driver_version: str | None
    cuda_version: str | None
    problem: str | None


def host_rows(machine: Machine) -> list[HostRow]:
    return [
        HostRow(
            host.name or None,
            None if fleet.why_no_answer(member) else len(fleet.whole_gpus(member)),
            host.driver_version,
            host.cuda_version,
            None if member.devices else why_no_devices(member),
        )
        for member in machine.members or (machine,)
        for host in member.hosts[:1]
    ]


def worker_devices(cluster: Machine) -> dict[str, str | None]:
    """The labels of each worker's visible GPUs, starting with its `cuda:0`."""
    labels = {
        uuid_digits(d.uuid): d.label for host in cluster.members for d in host.devices if d.uuid
    }
    return {
        worker.name: None
        if worker.uuids is None
        else ", ".join(labels.get(uuid_digits(uuid), uuid) for uuid in worker.uuids)
        for worker in cluster.workers
    }
