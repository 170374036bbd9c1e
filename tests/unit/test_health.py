"""Which failures show that a GPU has stopped responding."""

from dataclasses import replace

import pytest

from devexplorer.analysis.health import why_unresponsive
from devexplorer.model.missing import Cause
from devexplorer.model.records import Device, Machine, Telemetry
from devexplorer.model.unavailable import Unavailable

VALUES = {"utilization_percent": 0, "temperature_celsius": 40, "power_watts": 70.0}


def failing(*fields, code=999):
    telemetry = Telemetry(**{name: v for name, v in VALUES.items() if name not in fields})
    return Machine(
        devices=(
            Device("GPU0", "GPU0", telemetry=telemetry),
            Device("GPU0/0", "GPU0/0", kind="mig", parent="GPU0"),
            Device("GPU1", "GPU1", telemetry=Telemetry(**VALUES)),
        ),
        unavailable=tuple(Unavailable(name, "it failed", "GPU0", code) for name in fields),
    )


def verdicts(machine):
    return [why_unresponsive(machine, device) for device in machine.devices]


def test_a_gpu_whose_queries_all_fail_is_lost_with_its_slices():
    gpu, its_slice, other = verdicts(failing(*VALUES))
    assert all(word in gpu for word in ("utilization", "temperature", "power", "it failed"))
    assert (its_slice, other) == (gpu, None)


@pytest.mark.parametrize("field", [*VALUES, "fan_speed_percent"])
def test_one_failed_query_does_not_mean_a_lost_gpu(field):
    assert verdicts(failing(field, "fan_speed_percent")) == [None] * 3


def test_unsupported_queries_do_not_mean_a_lost_gpu():
    assert verdicts(failing(*VALUES, code=3)) == [None] * 3


def test_the_neighbor_of_a_lost_gpu_is_not_lost():
    gaps = (
        Unavailable("power_watts", "it is lost", "GPU0", cause=Cause.GPU_LOST),
        Unavailable("link to GPU0", "it is lost", "GPU1", cause=Cause.GPU_LOST, topic="link"),
    )
    assert verdicts(replace(failing(), unavailable=gaps)) == ["it is lost", "it is lost", None]
