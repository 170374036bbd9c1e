"""Finds streams: the driver cannot list them, so look in the variables and ask the frameworks."""

from dataclasses import dataclass, field
from typing import Any

from devexplorer.frameworks.base import LEGACY_STREAMS, PER_THREAD_STREAM, Adapter, StreamRef
from devexplorer.frameworks.inert import class_attribute, is_a
from devexplorer.model.identity import CUDA_PREFIX
from devexplorer.model.unavailable import STREAMS, UnavailableLog
from devexplorer.query.kernel import steps
from devexplorer.query.kernel.contexts import Contexts, on_each_device

# This runs after every cell, so it is bounded. docs/explorer.md states the bounds.
_DEPTH, _WIDTH, _BUDGET = 5, 256, 20_000
_NOT_CUDA = "only CUDA streams can be queried without the risk of breaking a graph capture"
_PROTOCOL = "__cuda_stream__"


@dataclass(slots=True)
class FoundStream:
    """One stream as one framework sees it. `keep` keeps its objects alive until it is queried."""

    framework: str
    ref: StreamRef
    names: list[str] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    keep: list[object] = field(default_factory=list)


def find_streams(
    adapters: list[Adapter], contexts: Contexts | None, unavailable: UnavailableLog
) -> list[FoundStream]:
    found: dict[object, FoundStream] = {}

    def found_stream(
        adapter: Adapter | None, ref: StreamRef, identity: int | None = None
    ) -> FoundStream:
        if adapter and adapter.device_prefix != CUDA_PREFIX:
            place = ref.place if ref.ordinal is None else adapter.place(ref.ordinal)
            ref = ref._replace(place=place, unsafe_reason=ref.unsafe_reason or _NOT_CUDA)
        elif ref.handle in (*LEGACY_STREAMS, PER_THREAD_STREAM):  # tokens: nothing to destroy
            current = contexts.current if contexts else None
            ref = StreamRef(ref.handle, current if ref.ordinal is None else ref.ordinal)
        framework = adapter.name if adapter else _PROTOCOL
        handle = identity if ref.handle is None else ref.handle
        key = (framework, handle, ref.ordinal, ref.unsafe_reason)
        return found.setdefault(key, FoundStream(framework, ref))

    owners = {}
    for adapter in adapters:
        owners[adapter] = adapter.stream_types()
        for role, ref in on_each_device([adapter], contexts, lambda a, n: a.builtin_streams(n)):
            found_stream(adapter, ref).roles.append(role)

    def owner_of(kind: type) -> Adapter | None:
        return next((adapter for adapter, types in owners.items() if is_a(kind, *types)), None)

    def wanted(kind: type) -> bool:
        return owner_of(kind) is not None or class_attribute(kind, _PROTOCOL) is not None

    closed = [kind for types in owners.values() for kind in types]  # their handles are streams too
    paths, complete = steps.search(wanted, closed, depth=_DEPTH, width=_WIDTH, budget=_BUDGET)
    if not complete:
        unavailable.add(
            STREAMS, f"the search stops after {_WIDTH} items per container or {_BUDGET:,} objects"
        )
    for path, obj in paths:
        owner = owner_of(type(obj))
        if described := _describe(owner, obj):
            entry = found_stream(owner, described, id(obj))
            entry.names.append(path)
            entry.keep.append(obj)
    return list(found.values())


def _describe(owner: Adapter | None, obj: Any) -> StreamRef | None:
    if owner is None:  # calling the method would run the user's code, which may create the stream
        return StreamRef(None, unsafe_reason=f"{_PROTOCOL} does not show if the stream is alive")
    return owner.describe_stream(obj)
