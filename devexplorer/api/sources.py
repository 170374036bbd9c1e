"""What an explorer shows from one second to the next: this machine, a replay or a snapshot.

A notebook may save a widget's state, so secrets are removed from each full read. A tick adds none.
"""

import threading
import time
from dataclasses import replace
from itertools import groupby

from devexplorer.api.last_error import Failure, last_failure, with_failure
from devexplorer.model.cleaning import cleaned
from devexplorer.model.missing import Cause
from devexplorer.model.records import Machine, Sample
from devexplorer.model.unavailable import NVML
from devexplorer.query.kernel.memory.allocators import keep_holders
from devexplorer.query.kernel.state import SCAN_BUDGET, read_this_process
from devexplorer.query.machine.helpers import NVML_HELPER
from devexplorer.query.machine.reader import read_machine, read_quickly, read_tick
from devexplorer.query.machine.retries import RETRIES, unreachable
from devexplorer.query.machine.telemetry import apply_tick
from devexplorer.render.views.overview import SPARK_SAMPLES

TICK_SECONDS = 1.0
_KEPT_ROUNDS = 300
_RETRY_WAIT_SECONDS = 1.5
# Finding the holders after a cell may take this share of the user's time, and this many references.
_SCAN_SHARE, _QUICK_SCAN_BUDGET = 0.05, 1_500_000


class DataSource:
    """A machine that does not change, and the base of those that do."""

    mode: str | None = None

    def __init__(self, machine: Machine) -> None:
        self.machine = machine


class ReplaySource(DataSource):
    """Loops over a demo's samples."""

    mode = "replay"

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._rounds = [tuple(run) for _, run in groupby(machine.samples, key=lambda s: s.time)]
        self._position = len(self._rounds) - 1
        self.recording = machine
        self._show()

    def advance(self) -> None:
        self._position += 1
        self._show()

    def _show(self) -> None:
        recent = range(self._position - SPARK_SAMPLES + 1, self._position + 1)
        rounds = [self._rounds[position % len(self._rounds)] for position in recent]
        latest = {sample.device: sample.telemetry for sample in rounds[-1]}
        devices = (
            replace(d, telemetry=latest.get(d.id, d.telemetry)) for d in self.machine.devices
        )
        samples = tuple(sample for samples in rounds for sample in samples)
        self.machine = replace(self.machine, devices=tuple(devices), samples=samples)


class KernelState:
    """The latest state of the notebook process, which all live explorers share."""

    def __init__(self) -> None:
        self.latest = Machine()
        self.failure = Failure()
        self._next_scan = 0.0
        self._took = {True: 0.0, False: 0.0}  # the last refresh with a scan, and without

    def is_slower_than(self, seconds: float) -> bool:
        """Whether a refresh would take longer now. Only reading a framework's memory is slow."""
        has_memory = any(pool.allocated_bytes for pool in self.latest.allocators)
        return has_memory and self._took[time.monotonic() >= self._next_scan] > seconds

    def refresh(self, *, explicit: bool) -> None:
        """Read this process again. Call it on the user's thread; `catch_up` asks the helpers."""
        self.failure = last_failure()
        started = time.monotonic()
        if scans := explicit or started >= self._next_scan:
            budget = SCAN_BUDGET if explicit else _QUICK_SCAN_BUDGET
            self.latest = read_this_process(explicit=explicit, scan_budget=budget)
            if not explicit:
                self._next_scan = started + (time.monotonic() - started) / _SCAN_SHARE
        else:
            self.latest = keep_holders(
                read_this_process(explicit=False, scan_budget=0), self.latest
            )
        self._took[scans] = time.monotonic() - started


KERNEL_STATE = KernelState()


class LiveSource(DataSource):
    """This machine. Create it on the user's thread. After that, any thread may use it.

    A `quick` source reads the process itself, skips the holders, and does not wait for the driver.
    """

    mode = "live"

    def __init__(self, *, quick: bool = False) -> None:
        if not quick:
            KERNEL_STATE.refresh(explicit=True)
        self._shared = KERNEL_STATE.latest
        self._kernel = read_this_process(explicit=False, scan_budget=0) if quick else self._shared
        self._lock = threading.Lock()
        self._retry_wanted = False
        self._recoveries = RETRIES.recoveries
        read = read_quickly if quick else read_machine
        machine = _to_show(read(self._kernel))
        self._is_behind = bool(_awaited(machine)) or NVML_HELPER.has_put_off_calls
        super().__init__(_with_next_try(machine))

    def retry_now(self) -> None:
        """Retry everything that failed, at the next tick or `catch_up`. This never blocks."""
        self._retry_wanted = True

    def catch_up(self) -> bool:
        """Run the retries that are due, and return whether the whole machine was read again.

        It is read again after a refresh, after a helper's late answer and after a fault ends.
        """
        if at_once := self._retry_wanted:
            self._retry_wanted = False
        RETRIES.step(self.machine, at_once=at_once)
        if at_once:  # a paused explorer has no later tick to show the outcome
            RETRIES.wait(_RETRY_WAIT_SECONDS)
        is_current = self._shared is KERNEL_STATE.latest and self._recoveries == RETRIES.recoveries
        if is_current and not self._is_behind:
            return False
        return self._reread(0 if _awaited(self.machine) else TICK_SECONDS)

    def reread(self) -> Machine:
        self._reread(TICK_SECONDS)
        return self.machine

    def _reread(self, wait_seconds: float) -> bool:
        """Read everything. Discard the result if a late helper makes it less complete."""
        shared, self._recoveries = KERNEL_STATE.latest, RETRIES.recoveries
        kernel = self._kernel if shared is self._shared else shared
        fresh = read_machine(kernel, wait_seconds)
        awaited, awaited_before = _awaited(fresh), _awaited(self.machine)
        self._is_behind = bool(awaited) or NVML_HELPER.has_put_off_calls
        has_news = shared is not self._shared or bool(awaited_before - awaited)
        # NVML is late while one GPU hangs, and without its answer every GPU would go blank.
        if NVML in awaited - awaited_before or (awaited and not has_news):
            return False
        fresh = _to_show(fresh)
        with self._lock:
            self._shared, self._kernel = shared, kernel
            samples = self._history(fresh, ()) or fresh.samples
            self.machine = _with_next_try(replace(fresh, samples=samples))
        return True

    def advance(self, tick: Machine) -> None:
        with self._lock:
            lost = unreachable(self.machine)
            fresh = apply_tick(self.machine, tick)
            if lost - unreachable(fresh):  # a tick brings back only its telemetry
                self._is_behind = True
            samples = self._history(fresh, fresh.samples)
            self.machine = _with_next_try(replace(fresh, samples=samples))

    def _history(self, fresh: Machine, new: tuple[Sample, ...]) -> tuple[Sample, ...]:
        ids = {device.id for device in fresh.devices}
        samples = self.machine.samples
        if ids != {device.id for device in self.machine.devices}:
            samples = tuple(sample for sample in samples if sample.device in ids)
        return (samples + new)[-_KEPT_ROUNDS * len(ids) :]


def _to_show(machine: Machine) -> Machine:
    return cleaned(with_failure(machine, KERNEL_STATE.failure), keep_commands=True)


def _awaited(machine: Machine) -> set[str]:
    """The libraries whose helpers have not answered yet."""
    return {u.subject for u in machine.unavailable if u.cause is Cause.STARTING and not u.device}


def _with_next_try(machine: Machine) -> Machine:
    return replace(machine, next_try_at=RETRIES.next_try_at(machine))


def source_for(machine: Machine) -> DataSource:
    """The source for a saved machine. Only demos are replayed, since a file would seem live."""
    machine = cleaned(machine, keep_commands=True)
    moves = machine.source.demo and len({sample.time for sample in machine.samples}) > 1
    return ReplaySource(machine) if moves else DataSource(machine)


def next_tick() -> Machine:
    return read_tick(TICK_SECONDS)
