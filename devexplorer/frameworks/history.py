"""What an adapter tells of its allocator's history."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

from devexplorer.model.memory import Role

# A call stack, innermost first, in which each frame has a "filename", a "line" and a "name".
Frames = Sequence[dict[str, Any]]


class Event(NamedTuple):
    """One call to the allocator. `time` is in seconds since the Unix epoch."""

    action: Literal["allocate", "free", "fail"]
    address: int
    bytes: int
    time: float
    frames: Frames = ()


class DeviceHistory(NamedTuple):
    """One device's latest events, and the size of each block, by address, that is live after them.

    `allocations` is how many there were in all, if a bounded history has lost the earliest.
    """

    place: str
    events: list[Event]
    live: dict[int, int]
    allocations: int


class History(Protocol):
    """An allocator's history, while it is being recorded."""

    def read(self) -> list[DeviceHistory]:
        """What was recorded. It raises `DevExplorerError`, with the reason, if nothing could be."""

    def stop(self) -> None:
        """Stop recording, unless the user was recording too. It may be called again."""

    def role_of(self, frames: Frames) -> Role:
        """The likely role of what these frames allocated."""

    def starts_backward(self, frames: Frames) -> bool:
        """Whether these frames begin a backward pass, whose own allocations have no frames."""
