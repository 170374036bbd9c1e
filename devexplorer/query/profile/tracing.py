"""What ran on each stream of this process, under the notebook's names for them."""

import os
import sys
import threading
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from devexplorer.frameworks import imported_adapters
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.events import KERNEL, MEMSET, GpuEvents, Work
from devexplorer.model.identity import cuda_id
from devexplorer.model.profile import Profile
from devexplorer.model.records import Machine, Stream
from devexplorer.model.unavailable import GPU_TIME, UnavailableLog
from devexplorer.model.work import Activity, Lane, Trace
from devexplorer.query.kernel.state import read_this_process
from devexplorer.query.machine.reader import read_machine
from devexplorer.query.profile import other_profilers
from devexplorer.resolver.cupti import library as cupti
from devexplorer.resolver.cupti.demangle import demangle

_MAX_WAIT_SECONDS = 30.0
_DIRECTIONS = {1: "host to device", 2: "device to host", 3: "host to device", 4: "device to host"}
_DIRECTIONS |= {**dict.fromkeys((5, 6, 7, 8), "on the device"), 9: "on the host", 10: "to a peer"}
_INJECTED = ("CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH")
_PLAUSIBLE_TICKS_PER_SECOND = (1e6, 1e11)
_NOT_RUN = "Your code was not run."
_OURS = "another devexplorer trace"
# Who has CUPTI. `setdefault` takes it in one step, which no interrupt can split.
_owner: dict[None, object] = {}
_EXTRAS = {13: "trace", 12: "trace-cu12"}


class CannotTrace(DevExplorerError):
    """Refuses a trace. Lines are still timed, and give `reason` for what they then lack."""

    def __init__(self, reason: str, next_step: str = "Record without a trace.") -> None:
        super().__init__(f"{reason}. {_NOT_RUN} {next_step}")
        self.reason = reason


class _Moment(NamedTuple):
    ticks: int
    seconds: float


class Tracer:
    """Keeps each stream's work for `lanes`, and with `calls` the calls that launched it."""

    def __init__(
        self,
        library: cupti.Cupti,
        max_records: int,
        process: Machine,
        *,
        lanes: bool,
        calls: bool,
    ) -> None:
        self._cupti, self._most, self._has_lanes, self._calls = library, max_records, lanes, calls
        self._threads = threading.get_ident() % 2**32, threading.get_native_id()
        self._had_context = bool(process.with_context())
        self._streams = process.streams  # as at the start: the cell may delete a stream's variable
        self._capture, self._has_stopped = cupti.Capture(), False
        # Any thread may start another profiler.
        self._lock, self._other_profiler_starts = threading.RLock(), threading.Event()

    def start(self) -> None:
        if _owner.setdefault(None, self) is not self:
            raise _taken_by(_OURS)
        if failure := self._cupti.start(self._most, with_calls=self._calls):
            raise CannotTrace(f"Tracing is unavailable: {failure.reason}")
        self._began = self._now()
        other_profilers.before_any_starts(self._stop_for_other_profiler)

    def _now(self) -> _Moment:
        """The time on both clocks: the quickest of a few tries, since a launch takes 3 µs."""
        clock = time.perf_counter
        tries = [(clock(), self._cupti.clock(), clock()) for _ in range(5)]
        before, ticks, after = min(tries, key=lambda each: each[2] - each[0])
        return _Moment(ticks, (before + after) / 2)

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
            self._stopped_at = time.perf_counter()
            is_whole = self._ticks_per_second and capture.buffers and not capture.buffers.some_lost
            self._disturbed = is_preempted or self._cupti.is_on or not is_whole
            self._capture = capture if self._ticks_per_second else cupti.Capture()
            self._has_stopped = True

    def _clock_rate(self) -> float:
        """Ticks a second; 0 if a profiler has changed CUPTI's clock since the start."""
        now = self._now()
        rate = (now.ticks - self._began.ticks) / (now.seconds - self._began.seconds)
        slowest, fastest = _PLAUSIBLE_TICKS_PER_SECOND
        return rate if slowest < rate < fastest else 0

    def switch_off(self) -> None:
        """Switch CUPTI off, however far `start` or `stop` got."""
        with self._lock:
            self._has_stopped = True
            _switch_off(self._cupti, self)

    def read(
        self, profile: Profile, process: Machine, started_at: float, unavailable: UnavailableLog
    ) -> tuple[Profile, GpuEvents | None]:
        """`profile` with any lanes, and the events, timed from `started_at` on Python's clock."""
        records, rate = self._cupti.read(self._capture, self._most), self._ticks_per_second or 1
        origin = self._began.ticks + round((started_at - self._began.seconds) * rate)
        ends = []
        if records.complete_until is not None:
            ends.append((records.complete_until - origin) / rate)
        if is_stopped_in_time := self._other_profiler_starts.is_set():
            ends.append(self._stopped_at - started_at)
        complete = min(ends, default=None)
        events = GpuEvents(*records[:3], origin, rate, self._threads, complete, self._had_context)
        other_profilers.note_unreadable(unavailable)
        if self._has_lanes:
            lanes = self._lanes(process, events)
            unfinished = len(events.work.kind) - sum(len(lane.activities) for lane in lanes)
            trace = Trace(records.left_out, unfinished, self._disturbed)
            profile = replace(profile, trace=trace, lanes=lanes)
        if self._disturbed and not is_stopped_in_time:  # any of its records may be missing
            if self._calls:
                unavailable.add(GPU_TIME, "Another profiler took over CUPTI")
            return profile, None
        return profile, events

    def _lanes(self, process: Machine, events: GpuEvents) -> tuple[Lane, ...]:
        found: defaultdict[tuple[str, int], list[Activity]] = defaultdict(list)
        work, readable = events.work, cache(demangle)
        for row in sorted(range(len(work.start)), key=work.start.__getitem__):
            if 0 < work.start[row] <= work.end[row]:
                activity = self._activity(work, row, readable(events.names[work.name[row]]))
                found[cuda_id(work.ordinal[row]), work.stream[row]].append(activity)
        streams = (*process.streams, *self._streams)
        names = {key: _lane_name(streams, *key) for key in sorted(found)}
        uses = Counter((device, name) for (device, _), name in names.items())
        return tuple(
            Lane(
                device,
                number,
                name if uses[device, name] == 1 else f"{name} (stream {number})",
                tuple(found[device, number]),
            )
            for (device, number), name in names.items()
        )

    def _activity(self, work: Work, row: int, name: str) -> Activity:
        start = round((work.start[row] - self._began.ticks) / self._ticks_per_second, 9)
        duration = round((work.end[row] - work.start[row]) / self._ticks_per_second, 9)
        if work.kind[row] == KERNEL:
            return Activity("kernel", name, start, duration)
        if work.kind[row] == MEMSET:
            return Activity("memset", "memset", start, duration, work.bytes[row])
        name = f"copy {_DIRECTIONS.get(work.direction[row], '')}".strip()
        return Activity("copy", name, start, duration, work.bytes[row], bool(work.pageable[row]))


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
    """Whether a profiler holds CUPTI, other than a framework's that ended without releasing it."""
    may_be_left_over = any(adapter.keeps_cupti for adapter in imported_adapters())
    return not (may_be_left_over and library.may_have_other_clock()) and library.has_subscriber()


def _taken_by(other: str) -> CannotTrace:
    return CannotTrace(
        f"Cannot trace while {other} is running, since CUPTI allows only one profiler at a time",
        "Stop it first, or record without a trace.",
    )


def tracer_for(max_records: int, *, lanes: bool = True, calls: bool = False) -> Tracer | None:
    """A tracer, or None without a GPU. It raises if it cannot trace safely."""
    process = read_this_process(scan_budget=0)
    if not (process.numbered() or read_machine(process).nvidia_only().devices):
        return None
    return Tracer(_usable_cupti(process), max_records, process, lanes=lanes, calls=calls)


def _usable_cupti(process: Machine) -> cupti.Cupti:
    if sys.platform != "linux":
        raise CannotTrace("Tracing needs Linux, or WSL")
    majors = _cuda_majors(process)
    other = _OURS if _owner else other_profilers.running()
    if not other and any(map(os.environ.get, _INJECTED)):
        other = "a profiler that launched this process, such as Nsight,"
    library = None if other else cupti.load_cupti(majors)
    if library and _has_other_subscriber(library):
        other = "another profiler"
    if other:
        raise _taken_by(other)
    if library is None:
        raise CannotTrace(
            f"Tracing needs NVIDIA's CUPTI library for CUDA {majors[0]}, which is not installed"
            f' (%pip install "devexplorer[{_EXTRAS[majors[0]]}]")',
            "Install it, or record without a trace.",
        )
    return library


def _cuda_majors(process: Machine) -> list[int]:
    """The versions of CUPTI that fit the frameworks, which the cell may import; else the driver."""
    builds = [b for b in process.frameworks if (b.cuda_version or "").partition(".")[0].isdigit()]
    builds = [build for build in builds if build.imported] or builds
    majors = []
    for build in builds:
        if (major := _major(build.cuda_version)) not in _EXTRAS:
            raise CannotTrace(
                "Tracing is unavailable: it needs CUDA 12 or 13, and"
                f" {build.name} is built for CUDA {build.cuda_version}"
            )
        majors.append(major)
    if majors:
        return majors
    newest = max(_major(host.cuda_version) for host in read_machine(process).hosts)
    return [major for major in _EXTRAS if major <= newest] or list(_EXTRAS)


def _major(version: str | None) -> int:
    return int((version or "0").partition(".")[0])
