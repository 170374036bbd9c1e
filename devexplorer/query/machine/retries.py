"""Decides when the live explorers retry a GPU, a call or a library that has failed."""

import math
import threading
import time
from concurrent import futures

from devexplorer.model.memo import remember_last
from devexplorer.model.records import Machine
from devexplorer.model.systems import register_at_fork
from devexplorer.model.unavailable import CUDA, NVML, WHOLE_DEVICE, Unavailable
from devexplorer.query.machine.cuda_queries import kept_query
from devexplorer.query.machine.helpers import NVML_HELPER
from devexplorer.query.machine.trials import CudaTrial, NvmlTrial, subject_of
from devexplorer.resolver.variables import cuda_variables

# From the start of one retry to the next. The last leaves time for a trial and a sample, so that a
# GPU is back within 30 s of the end of its fault.
DELAYS_SECONDS = (2.0, 4.0, 8.0, 15.0)
_SAME_FAULT_SECONDS = 30.0  # for a subject that fails again sooner, the delays do not start over
_MOST_AT_ONCE = 4  # each trial is a process that starts a driver which may be broken


class Retries:
    """The schedule that all live explorers share. It has no thread: each tick calls `step`.

    Each subject has its own trial, because a GPU that hangs would delay the others by 8 s.
    """

    def __init__(self) -> None:
        self.recoveries = 0  # how often a trial has found more to read
        self._reset()
        register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._trials: dict[str, NvmlTrial | CudaTrial] = {}  # each subject's latest
        self._running: set[str] = set()
        self._queue: list[str] = []
        self._failed_at: dict[str, float] = {}
        self._schedule(0)

    def next_try_at(self, machine: Machine) -> float | None:
        """The wall-clock time of the next retry, or None if this machine has no fault."""
        with self._lock:
            return self._next_try_at if self._note_faults(machine) else None

    def step(self, machine: Machine, *, at_once: bool = False) -> None:
        """Conclude the trials that have ended, and start new ones if they are due. Never waits."""
        with self._lock:
            failing = self._note_faults(machine)
            if (self._conclude() and not at_once) or not failing:  # after a recovery, it is stale
                return
            NVML_HELPER.skip([])  # or they would expire, and a repeated hang would delay the ticks
            if at_once:  # a trial that hangs would not notice that the fault is over
                self._abandon()
            lost = unreachable(machine)
            if at_once or time.monotonic() >= self._next_round:
                self._schedule(0 if at_once else self._rounds + 1)
                self._queue += sorted(failing - set(self._queue), key=lost.__contains__)
            self._queue = [subject for subject in self._queue if subject in failing]
            for subject in [*filter(self._can_try, self._queue)][
                : _MOST_AT_ONCE - len(self._running)
            ]:
                self._queue.remove(subject)
                self._trials[subject] = _start_trial(subject, machine, failing, subject in lost)
                self._running.add(subject)

    def wait(self, seconds: float) -> None:
        """Wait up to `seconds` for the running trials, and conclude those that end."""
        futures.wait([trial.answer for trial in list(self._trials.values())], timeout=seconds)
        with self._lock:
            self._conclude()

    def stop(self) -> None:
        with self._lock:
            self._abandon()
            self._failed_at.clear()

    def _note_faults(self, machine: Machine) -> set[str]:
        failing, now = _failing(machine), time.monotonic()
        if any(
            now - self._failed_at.get(each, -math.inf) > _SAME_FAULT_SECONDS for each in failing
        ):
            self._schedule(0)
        self._failed_at |= dict.fromkeys(failing, now)
        return failing

    def _schedule(self, rounds: int) -> None:
        delay = DELAYS_SECONDS[min(rounds, len(DELAYS_SECONDS) - 1)]
        self._rounds = rounds
        self._next_round, self._next_try_at = time.monotonic() + delay, time.time() + delay

    def _can_try(self, subject: str) -> bool:
        """Not while a killed helper is still stuck on the subject, or those would pile up."""
        last = self._trials.get(subject)
        if subject in self._running or (last and last.helper.stuck_targets()):
            return False
        return subject not in map(subject_of, NVML_HELPER.stuck_targets())

    def _conclude(self) -> bool:
        """Conclude each trial that has ended. Returns whether anything has recovered."""
        ended = {subject for subject in self._running if self._trials[subject].answer.done()}
        self._running -= ended
        recovered = sum(self._trials[subject].conclude() for subject in ended)
        self.recoveries += recovered
        return recovered > 0

    def _abandon(self) -> None:
        self._queue = []
        while self._running:
            self._trials[self._running.pop()].helper.stop()


def _start_trial(
    subject: str, machine: Machine, failing: set[str], is_lost: bool
) -> NvmlTrial | CudaTrial:
    if subject == CUDA:
        return CudaTrial()
    indexes = _indexes(machine)
    healthy = [index for gpu, index in indexes.items() if gpu not in failing]
    tried = [indexes[subject], *healthy] if subject in indexes else []
    return NvmlTrial(subject, tried, was_unreachable=is_lost)


def unreachable(machine: Machine) -> set[str]:
    """The GPUs that do not respond but may recover, and `NVML` if the same is true of it."""
    faults = machine.unavailable_about(WHOLE_DEVICE, NVML)
    return {subject_of(f.device) for f in faults if f.may_pass} & {NVML, *_indexes(machine)}


def _failing(machine: Machine) -> set[str]:
    """The subjects to retry: GPU labels, `NVML` and `CUDA`."""
    skipped = {subject_of(call.target) for call in NVML_HELPER.skipped}
    if not skipped and not _has_faults(machine.unavailable):
        return set()
    failing = unreachable(machine) | (skipped & {NVML, *_indexes(machine)})
    if (cuda := kept_query(cuda_variables())) and cuda.faults():
        failing.add(CUDA)
    return failing


@remember_last
def _has_faults(unavailable: tuple[Unavailable, ...]) -> bool:
    return any(unknown.may_pass for unknown in unavailable)


def _indexes(machine: Machine) -> dict[str, int]:
    """NVML's index of each physical GPU."""
    return {d.id: d.smi_index for d in machine.devices if d.smi_index is not None and not d.parent}


RETRIES = Retries()
