"""The geometry and wording behind the Overview's rows."""

from collections import defaultdict
from typing import NamedTuple

from devexplorer.analysis import ledger
from devexplorer.model.records import CUDA, NVML, WHOLE_DEVICE, Device, Machine

SPARK_SAMPLES = 60

_PART_COLOURS = {
    ledger.RESERVE: "#8b949e",
    ledger.THIS_PROCESS: "#2a7de1",
    ledger.OTHERS: "#e69f00",
    ledger.UNLISTED: "#b58bc4",
    ledger.HOST: "#b58bc4",
    ledger.FREE: "transparent",
}


class Segment(NamedTuple):
    part: str
    bytes: int | None
    percent: float
    colour: str


def memory_segments(machine: Machine, device: Device) -> list[Segment]:
    total = device.telemetry.memory_total_bytes
    return [
        Segment(part, size, 100 * size / total if size and total else 0, _PART_COLOURS[part])
        for part, size in ledger.ledger(machine, device)
    ]


def sparklines(machine: Machine) -> dict[str, list[str]]:
    """Each device's recent utilisation as SVG points, newest at the right, broken where unknown."""
    history = defaultdict(list)
    for sample in machine.samples:
        history[sample.device].append(sample.telemetry.utilization_percent)
    lines = {}
    for device, values in history.items():
        recent = values[-SPARK_SAMPLES:]
        runs: list[list[tuple[int, int]]] = [[]]
        for x, value in enumerate(recent, SPARK_SAMPLES - len(recent)):
            if value is None:
                runs.append([])
            else:
                runs[-1].append((x, 100 - value))
        # Each run starts a step early, so that a single sample shows too.
        lines[device] = [
            " ".join([f"{run[0][0]},{run[0][1]}", *(f"{x + 1},{y}" for x, y in run)])
            for run in runs
            if run
        ]
    return lines


def problems(machine: Machine) -> list[str]:
    """What is broken, as opposed to merely unsupported."""
    labels = machine.labels()
    return [
        f"{labels[gap.device] if gap.device else gap.field}: {gap.reason}"
        for gap in machine.unavailable
        if gap.field in (NVML, CUDA, WHOLE_DEVICE)
    ]
