"""A recording's events as arrays on one clock: its lines, the GPU's work, and the driver calls."""

from dataclasses import dataclass

import numpy as np

from devexplorer.analysis.profile.columns import (
    CallColumns,
    WorkColumns,
    call_columns,
    work_columns,
)
from devexplorer.analysis.profile.intervals import Array, Intervals
from devexplorer.model.events import NO_LINE, CallKind, GpuEvents, LineEvents

_HELD_UP = 5e-3  # seconds; longer than another process's turn on the GPU


@dataclass(frozen=True)
class LineCalls(CallColumns):
    line: Array


@dataclass(frozen=True)
class LaunchedWork(WorkColumns):
    call: Array  # the row of the call that launched it, or -1
    launched_at: Array
    line: Array


class Timeline:
    """Figures by line are arrays in the order of `keys`, whose first is `NO_LINE`."""

    def __init__(self, lines: LineEvents, gpu: GpuEvents, *, has_waited: bool) -> None:
        work, calls = work_columns(gpu)[0], call_columns(gpu)
        cuts = [cut for cut in (lines.complete_seconds, gpu.complete_seconds) if cut is not None]
        whole = max(lines.code_seconds, work.end.max(initial=0) * has_waited)
        self.seconds = max(float(min([whole, *cuts])), 0)
        self.is_cut_short = bool(self.seconds < whole)
        self.code_seconds = min(lines.code_seconds, self.seconds)
        self._add_lines(lines)
        calls = calls.until(self.seconds)
        self.calls = LineCalls(**calls.columns(), line=self.line_at((calls.start + calls.end) / 2))
        self.work = self._with_launches(work.until(self.seconds))
        self.earlier_seconds = self._earlier_seconds() if gpu.had_context else 0.0
        self.unfinished, unfinished_from = self._unfinished(gpu)
        unseen = [(0, self.earlier_seconds), (unfinished_from, self.seconds)]
        starts, ends = np.array([pair for pair in unseen if pair[0] < pair[1]]).reshape(-1, 2).T
        self.busy = Intervals(np.append(self.work.start, starts), np.append(self.work.end, ends))

    def _earlier_seconds(self) -> float:
        """How long work queued before the recording delayed its first synchronization or kernel."""
        work, calls = self.work, self.calls
        first = work.start[0] if len(work.start) else self.seconds
        is_long = (calls.kind == CallKind.SYNCHRONIZE) & (calls.seconds > _HELD_UP)
        waits = calls.end[is_long & (calls.end <= first)]
        is_late = len(work.start) and first - work.launched_at[0] > _HELD_UP
        return float(first if is_late else waits.max(initial=0))

    def _unfinished(self, gpu: GpuEvents) -> tuple[int, float]:
        """How much work had not ended, and when the first of it was launched."""
        numbers = np.asarray(gpu.work.correlation, np.int64)[np.asarray(gpu.work.end) == 0]
        launches = self.calls.end[np.isin(self.calls.correlation, numbers)]
        return len(numbers), float(launches.min(initial=self.seconds))

    def _add_lines(self, lines: LineEvents) -> None:
        """The thread is on line `line[i]` from `edges[i]` to `edges[i + 1]`."""
        times = np.asarray(lines.times, float) - lines.origin
        steps = np.asarray(lines.steps, np.int64)[times <= self.code_seconds]
        self.keys = np.array(sorted({NO_LINE, *lines.lines}))
        found = np.searchsorted(self.keys[:-1], steps // 2)
        self.line = np.concatenate([[0], found * (self.keys[found] == steps // 2), [0]])
        self.edges = np.concatenate([[0], times[: len(steps)], [self.code_seconds, self.seconds]])
        self.hits = self.by_line(self.line[1:-1], steps % 2)

    def _with_launches(self, work: WorkColumns) -> LaunchedWork:
        """Join each kernel and copy to its call, and so to a line, whichever thread made it."""
        calls = self.calls
        launches = np.flatnonzero(calls.kind == CallKind.LAUNCH)
        launches = launches[np.argsort(calls.correlation[launches], kind="stable")]
        numbers = np.append(calls.correlation[launches], -1)
        found = np.searchsorted(numbers[:-1], work.correlation)
        has_call = numbers[found] == work.correlation
        call = np.where(has_call, np.append(launches, -1)[found], -1)
        launched_at, line = work.start.copy(), self.line_at(work.start)
        launched_at[has_call] = calls.end[call[has_call]]
        line[has_call] = calls.line[call[has_call]]
        return LaunchedWork(**work.columns(), call=call, launched_at=launched_at, line=line)

    def line_at(self, times: Array) -> Array:
        return self.line[np.searchsorted(self.edges[1:-1], times, side="right")]

    def by_line(self, lines: Array, weights: Array | None = None) -> Array:
        return np.bincount(lines, weights, minlength=len(self.keys))

    def during_lines(self, intervals: Intervals) -> Array:
        """The seconds of these intervals during each line."""
        return self.by_line(self.line, intervals.between(self.edges))

    def on_lines(self, chosen: Array) -> Intervals:
        """The time spent on the lines for which `chosen` is true."""
        is_chosen = chosen[self.line]
        return Intervals(self.edges[:-1][is_chosen], self.edges[1:][is_chosen])
