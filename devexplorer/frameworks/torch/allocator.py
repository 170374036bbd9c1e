"""Reads the state of PyTorch's caching allocator."""

import ctypes
import inspect
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from types import ModuleType
from typing import Any

from devexplorer.model.memory import Allocator, AllocatorStat, Segment

_NAME = "torch"
_MEASURES = ("allocated", "reserved", "active", "requested")
_POOLS = {"all": "all", "small": "small_pool", "large": "large_pool"}


def read_allocator(
    backend: ModuleType, device: str, ordinal: int, detailed: bool
) -> Iterator[object]:
    """Yield the records for one device. `backend` is an initialized `torch.cuda` or `torch.xpu`."""
    stats = backend.memory_stats_as_nested_dict(ordinal)
    allocated, reserved = (stats[f"{name}_bytes"]["all"]["current"] for name in _MEASURES[:2])
    peak = stats["allocated_bytes"]["all"]["peak"]
    segments = _segments(backend, ordinal) if detailed else None
    allocator = Allocator(device, _NAME, allocated, reserved, peak_bytes=peak)
    if segments is None:
        yield allocator
    else:
        releasable = sum(map(_releasable, segments))
        yield replace(
            allocator,
            releasable_bytes=releasable,
            fragmented_bytes=max(reserved - allocated - releasable, 0),
            expandable=any(segment.get("is_expandable") for segment in segments),
        )
        for segment in segments:
            pool = "private" if _is_private(segment) else segment.get("segment_type", "all")
            stream, runs = segment.get("stream", 0), _runs(segment)
            # Intel's addresses have the top bit set, and a snapshot's integers are signed.
            address = ctypes.c_int64(segment["address"]).value
            yield Segment(device, _NAME, stream, pool, runs, address)
    for measure in _MEASURES if detailed else ():
        for pool, key in _POOLS.items():
            row = stats[f"{measure}_bytes"][key]
            counters = (row[column] for column in ("current", "peak", "allocated", "freed"))
            yield AllocatorStat(device, _NAME, measure, pool, *counters)


def holds_address(backend: ModuleType, ordinal: int, address: int) -> bool:
    segments = _segments(backend, ordinal) or ()
    return any(0 <= address - each["address"] % 2**64 < each["total_size"] for each in segments)


def _segments(backend: ModuleType, ordinal: int) -> list[dict[str, Any]] | None:
    is_native = getattr(backend, "get_allocator_backend", lambda: "native")() == "native"
    if not (is_native and hasattr(backend, "memory_snapshot")):
        return None
    # Traces are large if the user is recording memory history.
    has_option = "include_traces" in inspect.signature(backend.memory_snapshot).parameters
    segments = backend.memory_snapshot(**({"include_traces": False} if has_option else {}))
    return [segment for segment in segments if segment["device"] == ordinal]


def _is_private(segment: dict[str, Any]) -> bool:
    """Whether a segment is in a CUDA graph's or user's private pool, which `empty_cache` keeps."""
    return any(segment.get("segment_pool_id", ()))


def _releasable(segment: dict[str, Any]) -> int:
    """The bytes that `empty_cache` can release: only whole segments, unless they are expandable."""
    if _is_private(segment) or (segment["active_size"] and not segment.get("is_expandable")):
        return 0
    return int(segment["total_size"] - segment["active_size"])


def _runs(segment: dict[str, Any]) -> tuple[int, ...]:
    stretches = groupby(segment["blocks"], key=lambda block: block["state"] == "inactive")
    return tuple(
        sum(block["size"] for block in blocks) * (-1 if cached else 1)
        for cached, blocks in stretches
    )
