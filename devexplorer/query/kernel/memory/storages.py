"""Merges arrays into the buffers (storages) that they use, and finds each one's segment."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from devexplorer.frameworks.base import ArrayRef
from devexplorer.model.memory import ROLES, Role, Segment
from devexplorer.query.kernel.memory.routes import Route


class View(NamedTuple):
    """One array that uses a storage. `key` is the array's ID."""

    key: int
    ref: ArrayRef
    route: Route
    owners: int  # a mask
    role: Role | None


@dataclass(slots=True)
class Storage:
    """One buffer. `best` is the view by which to name it."""

    place: str
    address: int
    bytes: int
    views: list[View]
    best: View
    owners: int = 0
    role: Role = "other"
    segment: Segment | None = None

    def is_behind(self, keys: Container[int]) -> bool:
        """Whether any of these objects is an array that uses this storage."""
        return any(view.key in keys for view in self.views)


def merge(views: Iterable[View]) -> list[Storage]:
    """The storages of these arrays. Overlapping ranges count as one, even across frameworks."""
    storages: list[Storage] = []
    real = (view for view in views if view.ref.storage_address and view.ref.storage_bytes)
    for view in sorted(real, key=lambda view: (view.ref.place, view.ref.storage_address)):
        ref, last = view.ref, storages[-1] if storages else None
        if not last or last.place != ref.place or last.address + last.bytes <= ref.storage_address:
            storages.append(last := Storage(ref.place, ref.storage_address, 0, [], view))
        last.bytes = max(last.bytes, ref.storage_address + ref.storage_bytes - last.address)
        last.views.append(view)
        last.owners |= view.owners
    for storage in storages:
        storage.best = min(storage.views, key=_naming_order)
        storage.role = _role(storage)
    return storages


def _naming_order(view: View) -> tuple[object, ...]:
    return view.route.cost[:2], -view.ref.bytes, view.route.cost, view.ref.address


def _role(storage: Storage) -> Role:
    roles = {role for view in storage.views for role in (view.role, view.ref.role)}
    # A dataset is not an activation just because a graph saved a slice of it.
    roles.add("other" if storage.best.route.graph_of is None else "activation")
    return next(role for role in ROLES if role in roles)


def allocated_ones(storages: list[Storage], segments: Iterable[Segment]) -> list[Storage]:
    """Set each storage's segment, and leave out the storages that point into cached memory.

    A CUDA graph keeps tensors that point into its pool but own no memory there.
    """
    by_place = defaultdict(list)
    for segment in sorted(segments, key=lambda segment: (segment.address or 0) % 2**64):
        if segment.address is not None:
            edges = list(accumulate(map(abs, segment.runs), initial=segment.address % 2**64))
            by_place[segment.device].append((edges, segment))
    kept = []
    for storage in storages:
        placed = by_place[storage.place]
        before = bisect_right(placed, storage.address, key=lambda pair: pair[0][0])
        edges, segment = placed[before - 1] if before else ([0], None)  # type: ignore[assignment]
        if storage.address < edges[-1]:
            storage.segment = segment
            if segment.runs[bisect_right(edges, storage.address) - 1] < 0:
                continue
        kept.append(storage)
    return kept
