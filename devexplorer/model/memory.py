"""The records of this process's own memory. They are part of the snapshot format."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from devexplorer.model.fields import DeviceId, Keyword, Mark, Prose, Text

OwnerKind = Literal["variable", "output", "traceback", "other"]
HIDDEN_KINDS = ("output", "traceback")
Role = Literal[
    "parameter", "gradient", "buffer", "optimizer state", "kv cache", "activation", "other"
]
# A storage with several roles, such as a weight that a graph saved, gets the first in this order.
ROLES: tuple[Role, ...] = get_args(Role)
WEIGHT_ROLES: tuple[Role, ...] = ("parameter", "buffer")
MODEL_ROLES: tuple[Role, ...] = (*WEIGHT_ROLES, "gradient", "optimizer state")
FFT_PLANS = "cuFFT plan cache"  # a `Share.variable`


@dataclass(frozen=True, slots=True)
class Allocator:
    """One framework's pool on one device. What it has reserved but not allocated is its cache."""

    device: DeviceId
    framework: Text
    allocated_bytes: int
    reserved_bytes: int
    releasable_bytes: int | None = None
    fragmented_bytes: int | None = None
    limit_bytes: int | None = None
    expandable: Annotated[bool | None, Mark.NO_COLUMN] = None
    peak_bytes: Annotated[int | None, Mark.NO_COLUMN] = None  # of `allocated_bytes`

    @property
    def cached_bytes(self) -> int:
        return max(self.reserved_bytes - self.allocated_bytes, 0)

    def has(self, part: "Segment | AllocatorStat") -> bool:
        return (part.device, part.framework) == (self.device, self.framework)


@dataclass(frozen=True, slots=True)
class AllocatorStat:
    """One of an allocator's own counters, for one of its pools."""

    device: DeviceId
    framework: Text
    measure: Text
    pool: Text = "all"
    current_bytes: int | None = None
    peak_bytes: int | None = None
    total_allocated_bytes: int | None = None
    total_freed_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class Segment:
    """One allocation from the driver. `runs` are the sizes of its blocks, negative if cached."""

    device: DeviceId
    framework: Keyword
    stream_handle: int
    pool: Keyword
    runs: Annotated[tuple[int, ...], Mark.NO_COLUMN] = ()
    address: Annotated[int | None, Mark.NO_COLUMN] = None  # signed, as the framework gives it

    @property
    def size_bytes(self) -> int:
        return sum(map(abs, self.runs))

    @property
    def cached_bytes(self) -> int:
        return -sum(run for run in self.runs if run < 0)


@dataclass(frozen=True, slots=True)
class Holder:
    """One storage, or everything that one autograd graph saved, with the best path to it.

    `root` is the kind of owner that the path starts at. `hidden` means that only old outputs and
    tracebacks hold the memory.
    """

    device: DeviceId
    path: Prose
    root: OwnerKind
    variable: Text
    bytes: int
    framework: Text
    shape: tuple[int, ...] = ()
    dtype: Text | None = None
    small_view: bool = False
    keeps_graph: bool = False
    hidden: bool = False
    role: Role | None = None


@dataclass(frozen=True, slots=True)
class Share:
    """What one variable, output or error holds on one device."""

    device: DeviceId
    variable: Text
    root: OwnerKind
    alone_bytes: int = 0
    shared_bytes: int = 0
    storages: int = 0
    activation_bytes: int | None = None  # of those that it holds, alone or not


@dataclass(frozen=True, slots=True)
class RoleTotal:
    """The bytes that have one role on one device."""

    device: DeviceId
    role: Role
    bytes: int


@dataclass(frozen=True, slots=True)
class LiveArrays:
    """All the storages that one scan found on one device."""

    device: DeviceId
    read_at: float
    bytes: int = 0
    storages: int = 0
    hidden_bytes: int = 0
    last_error_bytes: int = 0  # the part of `hidden_bytes` that only the last error holds
