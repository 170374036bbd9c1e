"""What only this process knows, read passively and on the user's own thread."""

import os
import sys
import threading
import time
from types import FrameType

from devexplorer.frameworks import imported_adapters
from devexplorer.model.records import Kernel, Machine, Unavailable
from devexplorer.query.contexts import Contexts, relaxed_capture_mode
from devexplorer.query.gaps import Gaps
from devexplorer.query.ordinals import read_ordinals
from devexplorer.query.stream_search import find_streams
from devexplorer.query.streams import read_stream
from devexplorer.resolver.cuda import NOT_INITIALIZED, Cuda, is_loaded
from devexplorer.resolver.missing import Missing

_MAY_CAPTURE = frozenset({"__main__", "torch", "cupy", "cupyx", "numba", "cuda", "jax"})


def read_kernel(*, asked_for: bool = True) -> Machine:
    """Contexts, streams and ordinals, on devices that are still known only as `cuda:N`.

    A look that the user has not `asked_for` takes no chance with other threads.
    """
    pid, now = os.getpid(), time.time()
    if not is_loaded():
        return Machine(kernel=Kernel(pid, now))
    cuda = Cuda()
    count = cuda.call("cuDeviceGetCount")
    if isinstance(count, Missing):
        if count.code == NOT_INITIALIZED:
            return Machine(kernel=Kernel(pid, now, driver_loaded=True))
        return Machine(
            kernel=Kernel(pid, now, driver_loaded=True, driver_initialized=None),
            unavailable=(Unavailable("driver_initialized", count.reason),),
        )
    gaps = Gaps()
    opened = read_ordinals(cuda, count, gaps)
    handles = {device.ordinal: handle for device, handle in opened if device.ordinal is not None}
    with relaxed_capture_mode(cuda) as relaxed:
        hands_off = None
        if not relaxed:
            hands_off = "this driver cannot shield a graph capture from a query"
        elif not asked_for and _another_thread_may_capture():
            hands_off = "another thread may begin a graph capture; Refresh asks all the same"
        contexts = Contexts(cuda, handles, gaps)
        sightings = find_streams(imported_adapters(), contexts, gaps)
        streams = tuple(read_stream(sighting, contexts, hands_off) for sighting in sightings)
    return Machine(
        kernel=Kernel(pid, now, driver_loaded=True, driver_initialized=True),
        devices=tuple(device for device, _ in opened),
        contexts=contexts.records,
        streams=streams,
        unavailable=gaps.records(),
    )


def _another_thread_may_capture() -> bool:
    """A capture that begins between our check and our query would be broken by the query."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return any(map(_runs_gpu_code, frames.values()))


def _runs_gpu_code(frame: FrameType | None) -> bool:
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] in _MAY_CAPTURE:
            return True
        frame = frame.f_back
    return False
