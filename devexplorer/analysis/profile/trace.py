"""What a trace's lanes add up to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from devexplorer.model.lines import StreamTotal
from devexplorer.model.work import Activity, Lane

Interval = tuple[float, float]


class Concurrency(NamedTuple):
    """`seconds` runs from the first activity's start to the last one's end."""

    seconds: float
    busy_seconds: float
    overlap_seconds: float


class KernelTotal(NamedTuple):
    name: str
    calls: int
    total_seconds: float
    mean_seconds: float
    share_percent: float


def busy_intervals(activities: Iterable[Activity]) -> list[Interval]:
    """The times with any of them running."""
    joined: list[Interval] = []
    for start, end in sorted((a.start_seconds, a.end_seconds) for a in activities):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def busy_seconds(lane: Lane) -> float:
    return sum(end - start for start, end in busy_intervals(lane.activities))


def concurrency(lanes: Sequence[Lane]) -> Concurrency:
    """For how long one or more of the lanes were busy, and two or more."""
    edges = sorted(
        edge
        for lane in lanes
        for start, end in busy_intervals(lane.activities)
        for edge in ((start, 1), (end, -1))
    )
    busy = overlap = previous = 0.0
    running = 0
    for moment, step in edges:
        busy += (moment - previous) * (running > 0)
        overlap += (moment - previous) * (running > 1)
        previous, running = moment, running + step
    return Concurrency(edges[-1][0] - edges[0][0] if edges else 0, busy, overlap)


def top_kernels(lanes: Iterable[Lane]) -> list[KernelTotal]:
    durations = defaultdict(list)
    for activity in (a for lane in lanes for a in lane.activities if a.kind == "kernel"):
        durations[activity.name].append(activity.duration_seconds)
    whole = sum(map(sum, durations.values())) or 1
    totals = (
        KernelTotal(name, len(times), sum(times), sum(times) / len(times), 100 * sum(times) / whole)
        for name, times in durations.items()
    )
    return sorted(totals, key=lambda total: total.total_seconds, reverse=True)


def pageable_copies(lanes: Iterable[Lane]) -> list[Activity]:
    return [activity for lane in lanes for activity in lane.activities if activity.pageable]


def stream_totals(lanes: Sequence[Lane]) -> Iterator[StreamTotal]:
    start = min((lane.activities[0].start_seconds for lane in lanes if lane.activities), default=0)
    end = max((a.end_seconds for lane in lanes for a in lane.activities), default=0)
    for lane in lanes:
        kinds = Counter(activity.kind for activity in lane.activities)
        top = next((total.name for total in top_kernels([lane])), None)
        counts = kinds["kernel"], kinds["copy"]
        yield StreamTotal(lane.device, lane.name, *counts, busy_seconds(lane), end - start, top)
