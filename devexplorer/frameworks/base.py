"""What every framework adapter offers."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

LEGACY_STREAMS = (0, 1)
PER_THREAD_STREAM = 2
BORROWED = "it wraps another library's stream, which may have been destroyed"


class StreamRef(NamedTuple):
    """A query on a destroyed stream crashes, so `doubt` is None only if ownership is proven."""

    handle: int | None
    ordinal: int | None = None
    doubt: str | None = None


class Adapter:
    """Reads one framework without importing, initialising or changing it.

    `modules` names the framework's module, or its alternatives. The adapter exists only while
    one of them is imported. Each method's default is "this framework has none".
    """

    name: ClassVar[str]
    modules: ClassVar[tuple[str, ...]]

    def __init__(self, module: ModuleType) -> None:
        self.module = module

    def device_name(self, obj: Any) -> str | None:
        """Text such as "cuda:0", if `obj` is one of this framework's device objects."""
        return None

    def stream_types(self) -> tuple[type, ...]:
        return ()

    def describe_stream(self, stream: Any) -> StreamRef | None:
        """An instance of `stream_types`, or None if it is not a CUDA stream after all."""
        return None

    def standing_streams(self, ordinal: int) -> Iterator[tuple[str, StreamRef]]:
        """The "current" and "default" stream. Called only with the device's context current."""
        yield from ()
