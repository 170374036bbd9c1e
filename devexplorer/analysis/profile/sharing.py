"""Whether other processes' work is in a GPU's counters."""

from typing import NamedTuple

from devexplorer.model import units
from devexplorer.model.records import Machine

_WORKING = 0.02  # of the recording


class Sharing(NamedTuple):
    """`share` of the time went to other processes; None if the driver does not say."""

    who: str
    share: float | None
    processes: int


def sharing(machine: Machine, device: str) -> Sharing | None:
    """The others that worked on a device, or may have. Child processes count as our own."""
    users = [user for user in machine.gpu_users if user.device == device]
    others = sorted((u for u in users if u.relation == "other"), key=lambda u: u.busy_seconds or 0)
    wall = (machine.span and machine.span.wall_seconds) or 1
    working = [u for u in others if u.busy_seconds is None or u.busy_seconds > _WORKING * wall]
    # In a container, our process may be listed under the host's PID, as any one of them.
    is_among_them = device in machine.with_context() and all(u.relation != "self" for u in users)
    if is_among_them and len(working) == 1:
        return Sharing("another process", None, 1) if len(others) > 1 else None
    if not (working := working[:-1] if is_among_them else working):
        return None
    times = [user.busy_seconds for user in working if user.busy_seconds is not None]
    pids = () if is_among_them else tuple(user.pid for user in reversed(working))
    who = "another process" if len(working) == 1 else f"{len(working)} other processes"
    if pids:
        who += f" (PID {units.some([str(pid) for pid in pids])})"
    return Sharing(who, min(sum(times) / wall, 1) if times else None, len(working))
