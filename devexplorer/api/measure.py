"""`dx.measure()`: the real speed of copies, and whether the data arrives intact."""

import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from devexplorer.analysis.lookup import find_device, why_no_devices
from devexplorer.analysis.measurement import used_by_another
from devexplorer.api.devices import device_name
from devexplorer.api.progress import Report, progress_bar
from devexplorer.api.snapshot import Snapshot
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.records import Device, Machine
from devexplorer.query.kernel.state import read_this_process
from devexplorer.query.machine import measurement
from devexplorer.query.machine.last_measurement import remember
from devexplorer.query.machine.reader import read_machine

TIME_LIMIT_SECONDS = 120.0
MEASURE_LOCK = threading.Lock()  # or one measurement would see the other's helper as a busy GPU
MAX_BYTES = 256 * 2**20
_LEAST_BYTES = 2**20
_DAY = 24 * 3600
_HOW_TO_OVERRIDE = "to measure it anyway, pass --include-busy or include_busy=True"


def measure(
    devices: object = None,
    *,
    include_busy: bool = False,
    time_limit_seconds: float = TIME_LIMIT_SECONDS,
    max_bytes: int = MAX_BYTES,
) -> Snapshot:
    """Time and verify copies between host and GPU, within a GPU and between GPUs.

    This puts load on the GPUs, from a helper process. `devices` is one device or a list, named as
    for `device`; the default is every GPU that this process can use. A GPU that another process is
    using is skipped unless `include_busy` is true. The returned snapshot has the results in
    `transfers`, and in `peers` under "bandwidth", "latency" and "check", as this demo does:

    >>> dx.demo("h100").peers("check").loc["host", "GPU0"]
    'verified'
    """
    if not isinstance(time_limit_seconds, int | float) or not 0 < time_limit_seconds <= _DAY:
        raise DevExplorerError(
            f"The time limit must be between 0 seconds and one day, not {time_limit_seconds!r}."
        )
    if not isinstance(max_bytes, int) or max_bytes < _LEAST_BYTES:
        raise DevExplorerError(
            f"max_bytes must be an integer of at least {_LEAST_BYTES} (1 MiB), not {max_bytes!r}."
        )
    with MEASURE_LOCK, progress_bar("Measuring") as report:
        machine = read_machine(read_this_process(scan_budget=0))
        chosen = _chosen(machine, devices)
        return Snapshot(
            measured(machine, chosen, report, include_busy, time_limit_seconds, max_bytes)
        )


def measured(
    machine: Machine,
    devices: Sequence[Device],
    report: Report,
    include_busy: bool = False,
    time_limit_seconds: float = TIME_LIMIT_SECONDS,
    max_bytes: int = MAX_BYTES,
) -> Machine:
    """Measure these devices, from any thread. Later snapshots and explorers have the result."""
    signs = {} if include_busy else {d.id: used_by_another(machine, d) for d in devices}
    skip_reasons = {key: f"{sign}; {_HOW_TO_OVERRIDE}" for key, sign in signs.items() if sign}
    steps, done = measurement.plan(machine, devices), []
    report(0, len(steps))
    results = measurement.run(steps, devices, skip_reasons, time_limit_seconds, max_bytes)
    with closing(results):
        for transfer in results:
            done.append(transfer)
            report(len(done), len(steps))
    remember(done)
    return replace(machine, transfers=tuple(done))


def _chosen(machine: Machine, refs: object) -> list[Device]:
    if not machine.devices:
        raise DevExplorerError(
            f"{why_no_devices(machine)} For an example, run"
            ' dx.demo("h100").plot_peers("bandwidth").'
        )
    if refs is None:
        devices = machine.numbered()
    else:
        listed = refs if isinstance(refs, list | tuple | set | range) else [refs]
        found = (find_device(machine, device_name(ref, machine)) for ref in listed)
        devices = list(dict.fromkeys(found))
    for device in devices or machine.devices[:1] * (refs is None):
        if not device.is_cuda:
            raise DevExplorerError(f"Cannot measure {device.label}: it is not an NVIDIA GPU.")
        if device.ordinal is None:
            reason = machine.reasons().get((device.id, "ordinal"))
            raise DevExplorerError(
                f"This process cannot use {device.label} ({reason}). Run %gpu doctor."
            )
    if not devices:
        raise DevExplorerError("The list of devices is empty. Omit it to measure every GPU.")
    return devices
