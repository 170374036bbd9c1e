"""What happened during a recording, event by event. Only what they add up to is saved."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from types import MappingProxyType
from typing import NamedTuple

# CUPTI's numbers for the kinds of work, and for the directions of a copy.
COPY, MEMSET, KERNEL, PEER_COPY = 1, 2, 10, 22
TO_DEVICE, TO_HOST = (1, 3), (2, 4)
NO_LINE = 0


class Work(NamedTuple):
    """Kernels, copies and memsets, as columns. One that had not ended has no end."""

    kind: Sequence[int] = ()
    start: Sequence[int] = ()
    end: Sequence[int] = ()
    correlation: Sequence[int] = ()  # the same as that of the call that launched it
    ordinal: Sequence[int] = ()
    stream: Sequence[int] = ()
    name: Sequence[int] = ()  # a kernel's key in `GpuEvents.names`
    blocks: Sequence[int] = ()
    bytes: Sequence[int] = ()
    direction: Sequence[int] = ()
    pageable: Sequence[int] = ()


class CallKind(IntEnum):
    LAUNCH = 0  # of a kernel, a graph, a copy or a memset
    SYNCHRONIZE = 1
    LOAD = 2  # of code, or of CUDA itself


class Calls(NamedTuple):
    """Calls of CUDA's runtime and driver, as columns."""

    kind: Sequence[int] = ()
    start: Sequence[int] = ()
    end: Sequence[int] = ()
    correlation: Sequence[int] = ()
    thread: Sequence[int] = ()


class GpuEvents(NamedTuple):
    """A trace. Its times are ticks of CUPTI's clock, of which `origin` is the recording's start."""

    work: Work = Work()
    calls: Calls = Calls()
    names: Mapping[int, bytes] = MappingProxyType({})  # mangled
    origin: int = 0
    ticks_per_second: float = 1e9
    own_threads: tuple[int, ...] = ()  # the ids that CUPTI may give the recording's thread
    complete_seconds: float | None = None  # where records begin to be missing, if they do
    had_context: bool = False  # at the start, so that earlier work may still have been queued


class SourceLine(NamedTuple):
    """`file` is a path, or a cell as "In[3]". The secrets in `source` are masked."""

    file: str
    number: int
    source: str


class LineEvents(NamedTuple):
    """Each moment at which the thread moved to a line, in seconds on the clock of `origin`.

    A step is twice the line's key in `lines`, or twice `NO_LINE`, plus one if the line starts
    rather than goes on after a call. `lines` also has the lines around those that ran.
    """

    lines: Mapping[int, SourceLine]
    steps: Sequence[int]
    times: Sequence[float]
    origin: float
    code_seconds: float  # until the code ended; queued work may have gone on
    complete_seconds: float | None = None  # where the lines stopped being timed, if they did
    full_collections: int = 0  # by Python's garbage collector
