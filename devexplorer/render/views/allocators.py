"""The geometry and wording behind the allocator views."""

from collections import Counter
from typing import NamedTuple

from devexplorer.analysis.memory import ledger
from devexplorer.model.memory import Allocator, Holder, Segment
from devexplorer.model.records import Machine
from devexplorer.render.views.overview import Slice, colour_of

MOST_HOLDERS = 20
_DRAWN_SEGMENTS = 16
_FINEST_SHARE = 0.002


class DrawnSegment(NamedTuple):
    segment: Segment
    width_percent: float
    slices: tuple[Slice, ...]


def segments_of(machine: Machine, pool: Allocator) -> list[Segment]:
    return [s for s in machine.segments if (s.device, s.framework) == (pool.device, pool.framework)]


def segment_picture(segments: list[Segment]) -> list[DrawnSegment]:
    """Segments to scale: first those with cache stuck beside memory in use, then the largest."""
    ranked = sorted(
        segments,
        key=lambda s: (s.cached_bytes if s.cached_bytes < s.size_bytes else 0, s.size_bytes),
        reverse=True,
    )
    drawn = [segment for segment in ranked[:_DRAWN_SEGMENTS] if segment.size_bytes]
    widest = max((segment.size_bytes for segment in drawn), default=1)
    return [DrawnSegment(s, max(100 * s.size_bytes / widest, 1), _slices(s)) for s in drawn]


def _slices(segment: Segment) -> tuple[Slice, ...]:
    total, slices = segment.size_bytes, []
    for run in segment.runs:
        part = ledger.cache_part(segment.framework) if run < 0 else ledger.ALLOCATED
        # A sliver in use is what pins a segment, so it must stay visible.
        share = max(abs(run) / total, 0 if run < 0 else _FINEST_SHARE)
        slices.append(Slice(part, abs(run), share, colour_of(part)))
    scale = 100 / sum(piece.percent for piece in slices)
    return tuple(piece._replace(percent=piece.percent * scale) for piece in slices)


def cache_by_stream(machine: Machine, pool: Allocator) -> dict[str, int]:
    """The cached bytes by stream, since a block serves only the stream that allocated it."""
    names = {s.handle: s.names[0] for s in machine.streams if s.names and s.device == pool.device}
    cached: Counter[str] = Counter()
    for segment in segments_of(machine, pool):
        handle = segment.stream_handle
        cached[names.get(handle, f"stream {handle:#x}") if handle else "default"] += (
            segment.cached_bytes
        )
    return {name: size for name, size in cached.most_common() if size}


def remarks(holder: Holder) -> list[tuple[str, str]]:
    """Each flag of a holder, and what to do about it."""
    flags = {
        (
            "small view",
            "It keeps its whole storage alive; .clone() or .copy() it",
        ): holder.small_view,
        (
            "keeps a graph",
            "Its autograd graph stays alive; use .item() or .detach()",
        ): holder.keeps_graph,
        ("hidden", "Only old outputs or tracebacks hold it; see %gpu free"): holder.hidden,
    }
    return [remark for remark, applies in flags.items() if applies]
