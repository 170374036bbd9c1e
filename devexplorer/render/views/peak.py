"""A recording's peak memory in words, for its HTML and its text alike."""

from collections.abc import Iterator
from typing import NamedTuple

from devexplorer.model import units
from devexplorer.model.allocations import MemoryTimeline, PeakPart
from devexplorer.model.commands import file_name
from devexplorer.model.records import Machine
from devexplorer.model.unavailable import HISTORY
from devexplorer.render.views.overview import Slice
from devexplorer.render.views.roles import COLORS, role_slices

_MOST_ROWS = 12


class Row(NamedTuple):
    bytes: int
    role: str
    place: str
    source: str
    slices: tuple[Slice, ...] = ()


class Peak(NamedTuple):
    headline: str
    slices: list[Slice]
    rows: list[Row]
    warning: str | None


def peaks(machine: Machine) -> Iterator[Peak]:
    """One for each device that has a history."""
    bars = role_slices(machine.profile.peak_parts)
    for timeline in machine.profile.memory_timelines:
        parts = [part for part in machine.profile.peak_parts if part.device == timeline.device]
        total = sum(part.bytes for part in parts)
        rows = [_row(part, timeline, total) for part in parts[:_MOST_ROWS]]
        if rest := parts[_MOST_ROWS:]:
            more = f"{units.count(len(rest), 'smaller row')}, in dx.recording().peak"
            rows.append(Row(sum(part.bytes for part in rest), "", more, ""))
        headline = _headline(machine.labels()[timeline.device], timeline, total)
        yield Peak(headline, bars.get(timeline.device, []), rows, _overflow(timeline))


def _headline(label: str, timeline: MemoryTimeline, total: int) -> str:
    when, held = units.duration(timeline.peak_seconds), units.size(total)
    if timeline.failed_bytes is None:
        return f"PyTorch's memory on {label} peaked at {held}, {when} after the start."
    more = units.size(timeline.failed_bytes)
    return f"{label} ran out of memory after {when}: PyTorch had {held}, and requested {more} more."


def _row(part: PeakPart, timeline: MemoryTimeline, total: int) -> Row:
    if part.file:
        place = f"{file_name(part.file)}, line {part.line}"
    elif part.is_earlier:
        place = f"before the {'history' if timeline.lost_allocations else 'recording'}"
    else:
        place = "outside your code"
    share = Slice(part.role, part.bytes, 100 * part.bytes / (total or 1), COLORS[part.role])
    return Row(part.bytes, part.role, place, part.source or "", (share,))


def _overflow(timeline: MemoryTimeline) -> str | None:
    if not timeline.lost_allocations:
        return None
    return (
        f"The allocation history filled up and lost the first {timeline.lost_allocations:,} of"
        f" {timeline.allocations:,} allocations, so an earlier peak may be missing. Record fewer"
        " steps."
    )


def no_history(machine: Machine) -> Iterator[str]:
    """A sentence for each allocator whose memory cannot be split by line."""
    for unknown in machine.unavailable_about(HISTORY):
        framework = unknown.field.removesuffix(HISTORY).strip()
        yield f"Memory by line is not available for {framework}: {unknown.reason}."
