"""Where a recording's time went. Part of the snapshot format, like `records`."""

from dataclasses import dataclass
from typing import Literal

from devexplorer.model.fields import Code, DeviceId, SourceFile, Text

LossKind = Literal[
    "input",
    "sync",
    "launch",
    "pageable",
    "fp32",
    "loading",
    "first pass",
    "one-off",
    "stalled",
    "queued",
]
WorkKind = Literal["matrix products", "attention", "convolutions", "elementwise", "copies", "other"]


@dataclass(frozen=True, slots=True)
class LineTime:
    """One line of the user's. One that never ran is kept to show the code round the others."""

    file: SourceFile
    line: int
    source: Code | None = None
    hits: int = 0
    wall_seconds: float = 0.0
    gpu_seconds: float | None = None
    idle_seconds: float | None = None
    wait_seconds: float | None = None
    launches: int | None = None


@dataclass(frozen=True, slots=True)
class Loss:
    """The time that one line lost in one way, and how many calls, copies or pauses lost it."""

    kind: LossKind
    file: SourceFile
    line: int
    seconds: float
    count: int = 0
    # Of the line's copies between host and device.
    bytes_to_device: int = 0
    bytes_to_host: int = 0


@dataclass(frozen=True, slots=True)
class Coverage:
    """The lines' figures are of a recording's first `seconds`, with no GPU at work for some."""

    seconds: float
    is_cut_short: bool = False
    idle_seconds: float | None = None
    full_collections: int = 0  # by Python's garbage collector
    earlier_seconds: float = 0.0  # for which work from before the recording still ran
    unfinished: int = 0  # kernels and copies that had not ended, whose time is unknown


@dataclass(frozen=True, slots=True)
class WorkTotal:
    kind: WorkKind
    seconds: float


@dataclass(frozen=True, slots=True)
class GpuTime:
    """What a trace saw of one device, over the `seconds` from its first record to its last."""

    device: DeviceId
    seconds: float
    busy_seconds: float
    kernel_seconds: float  # with any kernel, or any copy within the device, running
    launches: int
    totals: tuple[WorkTotal, ...] = ()
    tensor_seconds: float = 0.0
    fp32_seconds: float = 0.0  # matrix work that left the tensor cores unused
    narrow_seconds: float = 0.0  # kernels of so few blocks that most SMs had none


@dataclass(frozen=True, slots=True)
class CardUser:
    """A process that was on a device during a recording, and for how long its kernels ran."""

    device: DeviceId
    pid: int
    relation: Literal["kernel", "child", "other"]
    busy_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class StreamTotal:
    """What one stream did in the kernel's last trace, which lasted `trace_seconds`."""

    device: DeviceId
    name: Text
    kernels: int
    copies: int
    busy_seconds: float
    trace_seconds: float
    top_kernel: Text | None = None
