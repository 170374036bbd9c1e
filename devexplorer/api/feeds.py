"""What an explorer shows from one second to the next: this machine, a replay or a still."""

import threading
from dataclasses import replace
from itertools import groupby

from devexplorer.model.records import Machine, Sample
from devexplorer.query.kernel import read_kernel
from devexplorer.query.machine import STILL_STARTING, read_machine, read_tick
from devexplorer.query.telemetry import apply_tick
from devexplorer.render.overview import SPARK_SAMPLES

TICK_SECONDS = 1.0
_KEPT_ROUNDS = 300


class Feed:
    """A machine that stands still, and the base of those that move."""

    motion: str | None = None

    def __init__(self, machine: Machine) -> None:
        self.machine = machine


class Replay(Feed):
    """Loops over a demo's samples."""

    motion = "replay"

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


class Live(Feed):
    """This machine. The user's thread reads the kernel; any thread may ask the helpers."""

    motion = "live"

    def __init__(self) -> None:
        self._kernel = read_kernel()
        self._stale = False
        self._lock = threading.Lock()
        super().__init__(read_machine(self._kernel))

    def look_at_kernel(self, *, asked_for: bool) -> None:
        """Quick, and waits for no helper: the next `catch_up` does the rest."""
        # A click may arrive on another thread while a cell runs, where streams are not ours to ask.
        if threading.current_thread() is threading.main_thread():
            self._kernel = read_kernel(asked_for=asked_for)
        self._stale = True

    def catch_up(self) -> bool:
        """Read everything again if the kernel was looked at, or a helper's answer is still due."""
        waiting = any(gap.reason == STILL_STARTING for gap in self.machine.unavailable)
        if not (self._stale or waiting):
            return False
        self._stale = False
        fresh = read_machine(self._kernel, wait_seconds=0 if waiting else TICK_SECONDS)
        with self._lock:
            self.machine = replace(fresh, samples=self._history(fresh, ()) or fresh.samples)
        return True

    def advance(self, tick: Machine) -> None:
        with self._lock:
            fresh = apply_tick(self.machine, tick)
            self.machine = replace(fresh, samples=self._history(fresh, fresh.samples))

    def _history(self, fresh: Machine, new: tuple[Sample, ...]) -> tuple[Sample, ...]:
        ids = {device.id for device in fresh.devices}
        samples = [sample for sample in (*self.machine.samples, *new) if sample.device in ids]
        return tuple(samples[-_KEPT_ROUNDS * len(ids) :])


def feed_for(machine: Machine) -> Feed:
    """Only demos are replayed: a user's file that moved would pass for a live machine."""
    moves = machine.source.kind != "live" and len({sample.time for sample in machine.samples}) > 1
    return Replay(machine) if moves else Feed(machine)


def next_tick() -> Machine:
    return read_tick(TICK_SECONDS)
