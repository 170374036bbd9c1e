"""Finds streams: the driver cannot list them, so look in the variables and ask the frameworks."""

from dataclasses import dataclass, field
from typing import Any

from devexplorer.frameworks.base import LEGACY_STREAMS, PER_THREAD_STREAM, Adapter, StreamRef
from devexplorer.frameworks.inert import class_attribute, is_a
from devexplorer.model.errors import describe_error
from devexplorer.query import namespace
from devexplorer.query.contexts import Contexts
from devexplorer.query.gaps import Gaps

# This runs after every cell, so it is bounded. docs/explorer.md states the bounds.
_DEPTH, _WIDTH, _BUDGET = 5, 256, 20_000
_PROTOCOL = "__cuda_stream__"


@dataclass(slots=True)
class Sighting:
    """One stream as one framework has it. `keep` holds its owners until it has been queried."""

    framework: str
    ref: StreamRef
    names: list[str] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    keep: list[object] = field(default_factory=list)


def find_streams(adapters: list[Adapter], contexts: Contexts, gaps: Gaps) -> list[Sighting]:
    found: dict[object, Sighting] = {}

    def sighting(framework: str, ref: StreamRef, identity: int | None = None) -> Sighting:
        if ref.handle in (*LEGACY_STREAMS, PER_THREAD_STREAM):  # tokens: nothing to destroy
            ordinal = contexts.current if ref.ordinal is None else ref.ordinal
            ref = StreamRef(ref.handle, ordinal)
        which = identity if ref.handle is None else ref.handle
        key = (framework, which, ref.ordinal, ref.doubt)
        return found.setdefault(key, Sighting(framework, ref))

    owners = {}
    for adapter in adapters:
        try:
            owners[adapter] = adapter.stream_types()
            for role, ref in contexts.each_entered(adapter.standing_streams):
                sighting(adapter.name, ref).roles.append(role)
        except Exception as error:  # noqa: BLE001 (a framework release that we have not met)
            gaps.add(f"{adapter.name} streams", describe_error(error))

    def owner_of(kind: type) -> Adapter | None:
        return next((adapter for adapter, types in owners.items() if is_a(kind, *types)), None)

    def wanted(kind: type) -> bool:
        return owner_of(kind) is not None or class_attribute(kind, _PROTOCOL) is not None

    closed = [kind for types in owners.values() for kind in types]  # their handles are streams too
    paths, complete = namespace.search(wanted, closed, depth=_DEPTH, width=_WIDTH, budget=_BUDGET)
    if not complete:
        gaps.add(
            "streams", f"the search ends after {_WIDTH} items of a container or {_BUDGET:,} objects"
        )
    for path, obj in paths:
        owner = owner_of(type(obj))
        if described := _describe(owner, obj):
            entry = sighting(owner.name if owner else _PROTOCOL, described, id(obj))
            entry.names.append(path)
            entry.keep.append(obj)
    return list(found.values())


def _describe(owner: Adapter | None, obj: Any) -> StreamRef | None:
    if owner is None:  # calling the method would run the user's code, which may create the stream
        return StreamRef(None, doubt=f"{_PROTOCOL} does not prove that the stream is alive")
    try:
        return owner.describe_stream(obj)
    except Exception as error:  # noqa: BLE001 (half made, or of a release that we have not met)
        return StreamRef(None, doubt=f"its handle could not be read ({describe_error(error)})")
