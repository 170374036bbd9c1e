"""Adds up a recording's events, which are too many to keep."""

from dataclasses import replace

from devexplorer.analysis.profile.trace import stream_totals
from devexplorer.model.identity import cuda_id
from devexplorer.model.interrupts import uninterrupted
from devexplorer.model.records import Machine
from devexplorer.query.kernel.streams import last_trace
from devexplorer.query.machine.join import renamed
from devexplorer.query.profile.recorder import Result


def with_events(result: Result) -> Machine:
    machine, lines, gpu = result
    profile = machine.profile
    devices = {device.ordinal or 0: device.id for device in machine.numbered()}
    totals = tuple(stream_totals(profile.lanes))  # its own, not those of an earlier trace
    if profile.trace:
        last_trace[:] = renamed(totals, {key: cuda_id(n) for n, key in devices.items()})
    if gpu or lines:
        with uninterrupted():  # NumPy stays broken if it is half imported
            from devexplorer.analysis.profile.attribution import with_lines
            from devexplorer.analysis.profile.gpu_time import gpu_times
    if gpu:
        profile = replace(profile, gpu_times=tuple(gpu_times(gpu, devices)))
    if lines:
        has_waited = machine.span is None or machine.span.ending == "finished"
        has_jax = any(pool.framework == "jax" for pool in machine.allocators)
        profile = with_lines(profile, lines, gpu, has_waited=has_waited, has_jax=has_jax)
    return replace(machine, stream_totals=totals, profiles=(profile,))
