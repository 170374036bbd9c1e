"""Who may use the GPU. Most tests share it; those marked `alone` time it, or read all its memory.

A worker keeps its turn from one test to the next, since a module's kernel outlives each test.
"""

import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from tests.gpu import smi

_MIB_FOR_EACH_WORKER, _MOST_WORKERS = 9500, 8  # the small card, and its context


def workers():
    """As many as the GPU and the cores have room for. None without a GPU."""
    totals = smi.query("memory.total") if shutil.which("nvidia-smi") else []
    fitting = min((int(row["memory.total"]) // _MIB_FOR_EACH_WORKER for row in totals), default=0)
    return min(fitting, os.cpu_count() // 2, _MOST_WORKERS)


@cache
def _lock():
    name = f"devexplorer-gpu-{os.environ['PYTEST_XDIST_TESTRUNUID']}.lock"
    return os.open(Path(tempfile.gettempdir(), name), os.O_CREAT | os.O_RDWR)


def _set(mode):
    if "PYTEST_XDIST_WORKER" in os.environ and shutil.which("nvidia-smi"):
        import fcntl  # which Windows lacks

        fcntl.flock(_lock(), getattr(fcntl, mode))


def take(*, is_alone):
    _set("LOCK_EX" if is_alone else "LOCK_SH")


def give_back():
    if _lock.cache_info().currsize:
        _set("LOCK_UN")
