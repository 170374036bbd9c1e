"""A recording's tables."""

from typing import Any

from devexplorer.analysis.profile import trace as traces
from devexplorer.analysis.profile.summary import summary as summary_figures
from devexplorer.model.interrupts import uninterrupted
from devexplorer.model.records import Machine
from devexplorer.model.work import PROCESS_MEMORY, Lane
from devexplorer.render.tables.frames import FLAG, INTEGER, NUMBER, TEXT, plain_table, table
from devexplorer.render.tables.snapshot import samples

with uninterrupted():
    import pandas as pd


def recorded_samples(machine: Machine) -> pd.DataFrame:
    frame, start = samples(machine), machine.span.started_at if machine.span else 0
    frame.insert(1, "seconds", pd.Series([s.time - start for s in machine.samples], dtype=NUMBER))
    ours = pd.Series([sample.process_memory_bytes for sample in machine.samples], dtype=INTEGER)
    frame.insert(3, PROCESS_MEMORY, ours)
    return frame


def summary(machine: Machine) -> pd.DataFrame:
    figures = (f for device in machine.devices for f in summary_figures(machine, device))
    columns = {"device": TEXT, "figure": TEXT, "value": NUMBER, "scope": TEXT, "method": TEXT}
    frame = table(machine, columns, ((figure, {"figure": figure.name}) for figure in figures))
    return frame.set_index(["device", "figure"])


def trace(machine: Machine) -> pd.DataFrame:
    rows = [
        (activity, {"device": lane.device, "stream": lane.name, "stream_id": lane.stream_id})
        for lane in machine.lanes
        for activity in lane.activities
    ]
    rows.sort(key=lambda row: row[0].start_seconds)
    columns = {"device": TEXT, "stream": TEXT, "stream_id": INTEGER, "kind": TEXT, "name": TEXT}
    columns |= dict.fromkeys(("start_seconds", "end_seconds", "duration_seconds"), NUMBER)
    return table(machine, {**columns, "bytes": INTEGER, "pageable": FLAG}, rows)


def lanes(machine: Machine) -> pd.DataFrame:
    seconds = traces.concurrency(machine.lanes).seconds

    def computed(lane: Lane) -> dict[str, Any]:
        kernels = [a.duration_seconds for a in lane.activities if a.kind == "kernel"]
        busy = traces.busy_seconds(lane)
        return {
            "stream": lane.name,
            "kernels": len(kernels),
            "copies": sum(activity.kind == "copy" for activity in lane.activities),
            "kernel_seconds": sum(kernels),
            "busy_seconds": busy,
            "busy_percent": 100 * busy / seconds if seconds else None,
        }

    columns = {
        "device": TEXT,
        "stream": TEXT,
        **dict.fromkeys(("stream_id", "kernels", "copies"), INTEGER),
    }
    columns |= dict.fromkeys(("kernel_seconds", "busy_seconds", "busy_percent"), NUMBER)
    return table(machine, columns, ((lane, computed(lane)) for lane in machine.lanes))


def top_kernels(machine: Machine) -> pd.DataFrame:
    figures = dict.fromkeys(("total_seconds", "mean_seconds", "share_percent"), NUMBER)
    return plain_table(
        machine, traces.top_kernels(machine.lanes), name=TEXT, calls=INTEGER, **figures
    )
