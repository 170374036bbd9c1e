"""What every framework adapter offers."""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from devexplorer.model.identity import CUDA_PREFIX
from devexplorer.model.memory import Allocator, AllocatorStat, Segment
from devexplorer.model.setup import Framework, Seed

LEGACY_STREAMS = (0, 1)
PER_THREAD_STREAM = 2
BORROWED = "it wraps another library's stream, which may have been destroyed"

# A template in which "{}" stands for the holder's path, and what the step leads to.
Step = tuple[str, object]
MemoryRecord = Allocator | AllocatorStat | Segment | Seed


class StreamRef(NamedTuple):
    """A framework's handle for a stream.

    Querying a destroyed stream crashes, so `unsafe_reason` is None only if ownership is proven.
    """

    handle: int | None
    ordinal: int | None = None
    unsafe_reason: str | None = None
    place: str | None = None  # for a device that has no ordinal
    flags: str | None = None


class ArrayRef(NamedTuple):
    """An array and the storage behind it. `place` is "cpu", "cuda:N" or the framework's word."""

    framework: str
    place: str
    address: int
    bytes: int
    storage_address: int
    storage_bytes: int
    shape: tuple[int, ...] = ()
    dtype: str | None = None
    keeps_graph: bool = False
    kind: str | None = None  # of its memory, where the framework knows


class PlanCache(NamedTuple):
    """A framework's cuFFT plans on one device."""

    plans: int
    max_plans: int
    limit: Callable[[int], object]
    clear: Callable[[], object]


class Adapter:
    """Reads one framework without importing, initialising or changing it.

    `modules` names the framework's module, or its alternatives. The adapter exists only while
    one of them is imported. Each method's default is "this framework has none". Those that take
    an ordinal are called only with that device's context current, or for one of `own_ordinals`.
    """

    name: ClassVar[str]
    modules: ClassVar[tuple[str, ...]]
    device_prefix = CUDA_PREFIX

    def __init__(self, module: ModuleType) -> None:
        self.module = module

    def place(self, ordinal: int) -> str:
        return f"{self.device_prefix}:{ordinal}"

    def own_ordinals(self) -> list[int]:
        """The devices that it uses past libcuda, whose contexts tell of all others."""
        return []

    def changeable_ordinals(self) -> list[int]:
        """Where an explicit action makes no new context. It may be more than `own_ordinals`."""
        return self.own_ordinals()

    def device_name(self, obj: Any) -> str | None:
        """Text such as "cuda:0", if `obj` is one of this framework's device objects."""
        return None

    def refine_build(self, build: Framework) -> Framework:
        """What its files said, with what the imported framework knows better."""
        return build

    def stream_types(self) -> tuple[type, ...]:
        return ()

    def describe_stream(self, stream: Any) -> StreamRef | None:
        """An instance of `stream_types`, or None if it is not a CUDA stream after all."""
        return None

    def builtin_streams(self, ordinal: int) -> Iterator[tuple[str, StreamRef]]:
        """The "current" and the "default" stream."""
        yield from ()

    def array_types(self) -> tuple[type, ...]:
        return ()

    def describe_array(self, array: Any) -> list[ArrayRef]:
        """An instance of `array_types`: one entry for each buffer that it has."""
        return []

    def array_steps(self, array: Any) -> list[Step]:
        """What an array holds that the garbage collector cannot see."""
        return []

    def read_allocator(self, ordinal: int, *, detailed: bool) -> Iterator[MemoryRecord]:
        """An `Allocator`, if the framework uses the device; with all else if `detailed`."""
        yield from ()

    def profiler(self) -> str | None:
        """The name of the framework's profiler, if it is running."""
        return None

    def profiler_start(self) -> tuple[object, str] | None:
        """The module and the name of the call with which that profiler takes CUPTI."""
        return None

    # The rest change things, and run only when the user says so.

    def actions(self, ordinal: int) -> dict[str, Callable[[], object]]:
        """Those of `dx.actions` that the framework has on this device, by name."""
        return {}

    def plan_cache(self, ordinal: int) -> PlanCache | None:
        return None

    def set_device(self, ordinal: int) -> bool:
        """Whether the framework has a current device to set. No context is current here."""
        return False

    def set_stream(self, stream: Any) -> bool:
        """Whether the framework has a current stream to set."""
        return False
