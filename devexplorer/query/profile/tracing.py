"""What ran on each stream of this process, under the notebook's names for them."""

import os
import threading
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache

from devexplorer.frameworks import imported_adapters
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.identity import cuda_id
from devexplorer.model.records import Machine, Stream
from devexplorer.model.work import Activity, Lane, Trace
from devexplorer.query.kernel.state import read_kernel
from devexplorer.query.machine.reader import read_machine
from devexplorer.query.profile import other_profilers
from devexplorer.resolver.cupti import library as cupti
from devexplorer.resolver.cupti.demangle import demangle

_MAX_WAIT_SECONDS = 30.0
_DIRECTIONS = {1: "host to device", 2: "device to host", 3: "host to device", 4: "device to host"}
_DIRECTIONS |= {**dict.fromkeys((5, 6, 7, 8), "on the device"), 9: "on the host", 10: "to a peer"}
_INJECTED = ("CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH")
_PLAUSIBLE_TICKS_PER_SECOND = (1e6, 1e11)
_NOT_RUN = "Nothing was run."
_OURS = "another devexplorer trace"
# Who has CUPTI. `setdefault` takes it in one step, which no interrupt can split.
_owner: dict[None, object] = {}


class Tracer:
    def __init__(self, library: cupti.Cupti, max_records: int, streams: tuple[Stream, ...]) -> None:
        self._cupti, self._most = library, max_records
        self._streams = streams  # as at the start: the cell may delete a stream's variable
        self._capture, self._has_stopped = cupti.Capture(), False
        # Any thread may start another profiler.
        self._lock, self._other_profiler_starts = threading.RLock(), threading.Event()

    def start(self) -> None:
        if _owner.setdefault(None, self) is not self:
            raise _taken_by(_OURS)
        if failure := self._cupti.start(self._most):
            raise DevExplorerError(
                f"Tracing is unavailable: {failure.reason}. {_NOT_RUN} Record without a trace."
            )
        self._began = self._cupti.clock(), time.perf_counter()
        other_profilers.before_any_starts(self._stop_for_other_profiler)

    def _stop_for_other_profiler(self) -> None:
        """End the trace at once: waiting for queued work would hold up the user's code."""
        self._other_profiler_starts.set()
        self.stop()

    def wait(self) -> None:
        """Wait for queued work, unless its records would go to another profiler."""
        with self._lock:
            if self._cupti.is_on and self._clock_rate() and not other_profilers.running():
                self._cupti.wait(_MAX_WAIT_SECONDS, self._other_profiler_starts)

    def stop(self) -> None:
        with self._lock:
            if self._has_stopped:
                return
            is_preempted = self._other_profiler_starts.is_set()
            capture = self._cupti.stop() if is_preempted else _release(self._cupti)
            self._ticks_per_second = self._clock_rate()
            is_whole = self._ticks_per_second and capture.buffers and not capture.buffers.some_lost
            self._disturbed = is_preempted or self._cupti.is_on or not is_whole
            self._capture = capture if self._ticks_per_second else cupti.Capture()
            self._has_stopped = True

    def _clock_rate(self) -> float:
        """Ticks a second; 0 if a profiler has changed CUPTI's clock since the start."""
        rate = (self._cupti.clock() - self._began[0]) / (time.perf_counter() - self._began[1])
        slowest, fastest = _PLAUSIBLE_TICKS_PER_SECOND
        return rate if slowest < rate < fastest else 0

    def switch_off(self) -> None:
        """Switch CUPTI off, however far `start` or `stop` got."""
        with self._lock:
            self._has_stopped = True
            _switch_off(self._cupti, self)

    def with_lanes(self, kernel: Machine) -> Machine:
        found: defaultdict[tuple[str, int], list[Activity]] = defaultdict(list)
        readable = cache(demangle)
        events, dropped = self._cupti.read(self._capture, self._most)
        finished = [event for event in events if 0 < event.start <= event.end]
        for event in sorted(finished, key=lambda event: event.start):
            activity = self._activity(event, readable(event.name))
            found[cuda_id(event.ordinal), event.stream].append(activity)
        streams = (*kernel.streams, *self._streams)
        names = {key: _lane_name(streams, *key) for key in sorted(found)}
        uses = Counter((device, name) for (device, _), name in names.items())
        lanes = (
            Lane(
                device,
                number,
                name if uses[device, name] == 1 else f"{name} (stream {number})",
                tuple(found[device, number]),
            )
            for (device, number), name in names.items()
        )
        trace = Trace(dropped, len(events) - len(finished), self._disturbed)
        unavailable = (*kernel.unavailable, *other_profilers.unreadable())
        return replace(kernel, trace=trace, lanes=tuple(lanes), unavailable=unavailable)

    def _activity(self, event: cupti.Event, name: str) -> Activity:
        start = round((event.start - self._began[0]) / self._ticks_per_second, 9)
        duration = round((event.end - event.start) / self._ticks_per_second, 9)
        if event.kind == cupti.KERNEL:
            return Activity("kernel", name, start, duration)
        if event.kind == cupti.MEMSET:
            return Activity("memset", "memset", start, duration, event.bytes)
        name = f"copy {_DIRECTIONS.get(event.direction or 0, '')}".strip()
        return Activity("copy", name, start, duration, event.bytes, event.pageable)


def _lane_name(streams: tuple[Stream, ...], device: str, number: int) -> str:
    same = [stream for stream in streams if (stream.device, stream.id) == (device, number)]
    if names := next((stream.names for stream in same if stream.names), ()):
        return ", ".join(names[:3])
    return "default stream" if any(not stream.handle for stream in same) else f"stream {number}"


def _release(library: cupti.Cupti) -> cupti.Capture:
    """End the trace. CUPTI stays on while a profiler that started without notice runs."""
    if library.is_on and other_profilers.running():
        other_profilers.before_any_starts(library.stop)  # its next start may be impossible to see
        return library.abandon()
    capture = library.stop()
    other_profilers.unwrap()
    return capture


def _switch_off(library: cupti.Cupti, asker: object) -> None:
    if _owner.get(None) is asker:
        try:
            _release(library)
        finally:
            _owner.clear()


def switch_off_abandoned() -> None:
    """End what a trace had to leave on, if the profiler that took it over has stopped."""
    if isinstance(_owner.get(None), Tracer):
        return
    if (library := cupti.loaded_cupti()) and library.is_on and not _has_other_subscriber(library):
        _owner.setdefault(None, library)  # the same each time, so the next call ends a broken one
        _switch_off(library, library)


def _has_other_subscriber(library: cupti.Cupti) -> bool:
    """Whether a profiler holds CUPTI, other than a framework's that has ended and not let go."""
    may_be_left_over = any(adapter.keeps_cupti for adapter in imported_adapters())
    return not (may_be_left_over and library.may_have_other_clock()) and library.has_subscriber()


def _taken_by(other: str) -> DevExplorerError:
    return DevExplorerError(
        f"Cannot trace while {other} is running, since CUPTI allows only one profiler at a time. "
        f"{_NOT_RUN} Stop it first, or record without a trace."
    )


def tracer_for(max_records: int) -> Tracer | None:
    """A tracer, or None without a GPU. It raises if it cannot trace safely."""
    kernel = read_kernel(scan_budget=0)
    if not (kernel.numbered() or read_machine(kernel).nvidia_only().devices):
        return None
    return Tracer(_usable_cupti(kernel), max_records, kernel.streams)


def _usable_cupti(kernel: Machine) -> cupti.Cupti:
    if older := _built_for_older_cuda(kernel):
        raise DevExplorerError(
            f"Tracing is unavailable: it needs CUDA 13, and {older}. {_NOT_RUN} "
            "Record without a trace."
        )
    other = _OURS if _owner else other_profilers.running()
    if not other and any(map(os.environ.get, _INJECTED)):
        other = "a profiler that started this kernel, such as Nsight,"
    library = None if other else cupti.load_cupti()
    if library and _has_other_subscriber(library):
        other = "another profiler"
    if other:
        raise _taken_by(other)
    if library is None:
        raise DevExplorerError(
            f"Tracing needs CUDA 13's CUPTI, which is not installed. {_NOT_RUN} "
            'Run: %pip install "devexplorer[trace]"'
        )
    return library


def _built_for_older_cuda(kernel: Machine) -> str | None:
    """Which framework needs an older CUDA, if any. The cell may import one that is installed."""
    imported = [build for build in kernel.frameworks if build.imported and build.cuda_version]
    for build in imported or kernel.frameworks:
        major = (build.cuda_version or "").partition(".")[0]
        if major.isdigit() and int(major) < cupti.CUDA_MAJOR:
            return f"{build.name} is built for CUDA {build.cuda_version}"
    return None
