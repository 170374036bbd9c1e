"""Decides when the live explorers retry a GPU, a call or a library that has failed."""

import math
import threading
import time
from concurrent import futures

from devexplorer.model.records import Machine
from devexplorer.model.systems import register_at_fork
from devexplorer.model.unavailable import CUDA, NVML, WHOLE_DEVICE
from devexplorer.query.machine.cuda_queries import kept_query
from devexplorer.query.machine.helpers import NVML_HELPER
from devexplorer.query.machine.trials import CudaTrial, NvmlTrial, subject_of
from devexplorer.resolver.variables import cuda_variables

# From the start of one retry to the next. A retry takes 8 s for each GPU that hangs when it is
# opened, and none starts while the previous one runs.
DELAYS_SECONDS = (2.0, 4.0, 8.0, 15.0)
_HEALTHY_SECONDS = 30.0  # the delays start over after this long without a fault


class Retries:
    """The schedule that all live explorers share. It has no thread: each tick calls `step`.

    At most one trial of NVML and one of CUDA run at a time.
    """

    def __init__(self) -> None:
        self.recoveries = 0  # how often a trial has found more to read
        self._reset()
        register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[str, NvmlTrial | CudaTrial] = {}  # by library
        self._last_cuda_trial: CudaTrial | None = None
        self._failed_at = -math.inf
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
            if at_once or time.monotonic() >= self._next_round:
                self._schedule(0 if at_once else self._rounds + 1)
                self._start(machine, failing)

    def wait(self, seconds: float) -> None:
        """Wait up to `seconds` for the running trials, and conclude those that end."""
        futures.wait([trial.answer for trial in list(self._running.values())], timeout=seconds)
        with self._lock:
            self._conclude()

    def stop(self) -> None:
        with self._lock:
            self._abandon()
            self._failed_at = -math.inf

    def _note_faults(self, machine: Machine) -> set[str]:
        if failing := _failing(machine):
            if time.monotonic() - self._failed_at > _HEALTHY_SECONDS:
                self._schedule(0)
            self._failed_at = time.monotonic()
        return failing

    def _schedule(self, rounds: int) -> None:
        delay = DELAYS_SECONDS[min(rounds, len(DELAYS_SECONDS) - 1)]
        self._rounds = rounds
        self._next_round, self._next_try_at = time.monotonic() + delay, time.time() + delay

    def _start(self, machine: Machine, failing: set[str]) -> None:
        """Leave out whatever a killed helper is still stuck on, or such processes would pile up."""
        is_cuda_stuck = self._last_cuda_trial and self._last_cuda_trial.helper.stuck_targets()
        if CUDA in failing and CUDA not in self._running and not is_cuda_stuck:
            self._running[CUDA] = self._last_cuda_trial = CudaTrial()
        stuck = set(map(subject_of, NVML_HELPER.stuck_targets() | NvmlTrial.helper.stuck_targets()))
        if (subjects := failing - stuck - {CUDA}) and NVML not in {*self._running, *stuck}:
            indexes = [index for gpu, index in _indexes(machine).items() if gpu not in stuck]
            self._running[NVML] = NvmlTrial(subjects, indexes, unreachable(machine))

    def _conclude(self) -> bool:
        """Conclude each trial that has ended. Returns whether anything has recovered."""
        ended = [library for library, trial in self._running.items() if trial.answer.done()]
        recovered = sum(self._running.pop(library).conclude() for library in ended)
        self.recoveries += recovered
        return recovered > 0

    def _abandon(self) -> None:
        while self._running:
            self._running.popitem()[1].helper.stop()


def unreachable(machine: Machine) -> set[str]:
    """The GPUs that do not respond but may recover, and `NVML` if the same is true of it."""
    faults = machine.unavailable_about(WHOLE_DEVICE, NVML)
    return {subject_of(f.device) for f in faults if f.may_pass} & {NVML, *_indexes(machine)}


def _failing(machine: Machine) -> set[str]:
    """The subjects to retry: GPU labels, `NVML` and `CUDA`."""
    skipped = {subject_of(call.target) for call in NVML_HELPER.skipped}
    if not skipped and not any(unknown.may_pass for unknown in machine.unavailable):
        return set()
    failing = unreachable(machine) | (skipped & {NVML, *_indexes(machine)})
    if (cuda := kept_query(cuda_variables())) and cuda.faults():
        failing.add(CUDA)
    return failing


def _indexes(machine: Machine) -> dict[str, int]:
    """NVML's index of each physical GPU."""
    return {d.id: d.smi_index for d in machine.devices if d.smi_index is not None and not d.parent}


RETRIES = Retries()
