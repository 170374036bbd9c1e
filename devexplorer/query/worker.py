"""What a cluster's worker answers. It may be in the middle of a task, so it asks only helpers."""

from dataclasses import replace

from devexplorer.model import document
from devexplorer.model.records import Machine, Source
from devexplorer.model.setup import Setup
from devexplorer.query.kernel.setup import with_setup
from devexplorer.query.kernel.state import read_ordinals_only
from devexplorer.query.machine.reader import SELECTORS, read_whole_host, selected_uuids

_WAIT_SECONDS = 20.0


def visible_uuids() -> list[str] | None:
    """The GPUs that this process has, or would get, from `cuda:0` on."""
    kernel = read_ordinals_only()
    if kernel.cuda_initialized():
        return [device.uuid or "" for device in kernel.numbered()]
    uuids = selected_uuids()
    return None if uuids is None else list(uuids)


def host_snapshot() -> str:
    """The whole host, whatever share of it this worker was given. Ray may have given none."""
    machine = read_whole_host(with_setup(Machine()), _WAIT_SECONDS)
    processes = tuple(
        replace(p, origin="this machine") if p.origin == "this kernel" else p
        for p in machine.processes
    )
    others = tuple(s for s in (machine.setup or Setup()).selectors if s.name not in SELECTORS)
    setup = machine.setup and replace(
        machine.setup, scheduler=None, terminal_python=None, selectors=others
    )
    machine = replace(machine, processes=processes, init_states=(), setup=setup)
    return document.dumps(replace(machine, source=Source("cluster")))
