"""Which devices `dx.measure()` leaves alone."""

import pytest

from devexplorer.analysis.measurement import used_by_another
from devexplorer.model.records import Context, Device, Machine, Process, Telemetry


@pytest.mark.parametrize(
    ("context", "listed", "used_gib", "load", "busy"),
    [
        ("active", "outside this container", 1, 100, False),
        ("active", "outside this container", 30, 0, True),
        ("active", "this kernel", 30, 100, False),
        ("active", None, 30, 100, True),
        ("inactive", None, 0.5, 100, True),
        ("inactive", None, 0, 100, False),
    ],
)
def test_another_user_is_told_even_where_the_driver_hides_pids(
    context, listed, used_gib, load, busy
):
    now = Telemetry(memory_used_bytes=int(used_gib * 2**30), utilization_percent=load)
    processes = (Process("a", 9, origin=listed),) if listed else ()
    machine = Machine(contexts=(Context("a", context),), processes=processes)
    assert bool(used_by_another(machine, Device("a", "GPU0", telemetry=now))) == busy
