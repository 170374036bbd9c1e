"""What only this process knows, read passively and on the user's own thread."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType

from devexplorer.frameworks import imported_adapters, own_device_backends
from devexplorer.frameworks.base import Adapter
from devexplorer.frameworks.torch.backend import TorchBackend
from devexplorer.frameworks.torch.devices import read_torch_devices
from devexplorer.model.errors import describe_error
from devexplorer.model.identity import CUDA_PREFIX
from devexplorer.model.interrupts import uninterrupted
from devexplorer.model.missing import Missing
from devexplorer.model.records import TORCH, Kernel, Machine
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.query.common.ordinals import read_ordinals
from devexplorer.query.kernel.contexts import Contexts, relaxed_capture_mode
from devexplorer.query.kernel.memory.allocators import read_allocators, with_holders
from devexplorer.query.kernel.setup import with_setup
from devexplorer.query.kernel.stream_search import find_streams
from devexplorer.query.kernel.streams import read_stream
from devexplorer.resolver.cuda import NOT_INITIALIZED, Cuda
from devexplorer.resolver.passive import is_loaded

SCAN_BUDGET = 5_000_000  # references: a second or two
_MAY_CAPTURE = frozenset({"__main__", "torch", "cupy", "cupyx", "numba", "cuda", "jax"})


@contextmanager
def initialized_driver(unavailable: UnavailableLog) -> Iterator[Contexts | None]:
    """The kernel's contexts, or None unless the user has initialised CUDA."""
    cuda = Cuda()
    count = cuda.call("cuDeviceGetCount") if is_loaded() else None
    if count is None or isinstance(count, Missing):
        if count and count.code != NOT_INITIALIZED:
            unavailable.add("driver_initialized", count.reason)
        yield None
        return
    # A second interrupt gets through, since a framework may be waiting for its GPU.
    with uninterrupted(most_held=1), relaxed_capture_mode(cuda) as relaxed:
        yield Contexts(cuda, read_ordinals(cuda, count, unavailable), unavailable, relaxed=relaxed)


def read_ordinals_only() -> Machine:
    """Just enough of the kernel to tell which device each `cuda:N` is."""
    unavailable = UnavailableLog()
    with initialized_driver(unavailable) as contexts:
        return _basics(contexts, unavailable)


def read_allocators_only() -> Machine:
    with initialized_driver(UnavailableLog()) as contexts:
        return read_allocators(imported_adapters(), contexts, UnavailableLog(), detailed=False)


def read_kernel(*, explicit: bool = True, scan_budget: float = SCAN_BUDGET) -> Machine:
    """Contexts, streams and memory, on devices that are still known only as `cuda:N`.

    A look that the user has not `explicit` takes no chance with other threads.
    """
    unavailable = UnavailableLog()
    with initialized_driver(unavailable) as contexts:
        adapters, skip_reason = imported_adapters(), None
        if contexts is None:
            adapters = [adapter for adapter in adapters if _is_in_use_without_cuda(adapter)]
            if not adapters:
                return with_setup(_basics(contexts, unavailable))
        elif not contexts.relaxed:
            skip_reason = "this driver cannot shield a graph capture from a query"
        elif not explicit and _another_thread_may_capture():
            skip_reason = "another thread may begin a graph capture; Refresh asks all the same"
        found_streams = find_streams(adapters, contexts, unavailable)
        streams = tuple(
            read_stream(found_stream, contexts, skip_reason) for found_stream in found_streams
        )
        memory = read_allocators(adapters, contexts, unavailable)
    kernel = replace(
        _basics(contexts, unavailable),
        streams=streams,
        allocators=memory.allocators,
        allocator_stats=memory.allocator_stats,
        segments=memory.segments,
        seeds=memory.seeds,
    )
    return with_holders(with_setup(kernel), scan_budget)


def _is_in_use_without_cuda(adapter: Adapter) -> bool:
    is_ready = not isinstance(adapter, TorchBackend) or adapter.is_initialized()
    return adapter.device_prefix != CUDA_PREFIX and is_ready


def _basics(contexts: Contexts | None, unavailable: UnavailableLog) -> Machine:
    unknown = any(unknown.field == "driver_initialized" for unknown in unavailable.records())
    others = _torch_devices(unavailable)
    return replace(
        others,
        kernel=Kernel(os.getpid(), time.time(), is_loaded(), None if unknown else bool(contexts)),
        devices=(*(contexts.devices if contexts else ()), *others.devices),
        contexts=(*(contexts.records if contexts else ()), *others.contexts),
        unavailable=(*unavailable.records(), *others.unavailable),
    )


def _torch_devices(unavailable: UnavailableLog) -> Machine:
    try:
        for backend in own_device_backends():
            if backend.is_initialized():
                return read_torch_devices(backend, in_kernel=True)
    except Exception as error:  # noqa: BLE001 (a lost device, or a release that we have not met)
        unavailable.add(TORCH, describe_error(error))
    return Machine()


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
