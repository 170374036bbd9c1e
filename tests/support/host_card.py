"""Lets real PyTorch run out of memory without a GPU, in a kernel on the simulated driver.

Tensors stay on the host, and pass for `cuda:0`'s at `SCALE` times their size. An allocator without
a cache counts them, refuses what does not fit, and keeps a history. tests/gpu runs the same cases
on the real one.
"""

import os
import sys
import time
import weakref
from collections import deque
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from devexplorer.frameworks.torch import allocator
from devexplorer.frameworks.torch.cuda import Torch
from devexplorer.frameworks.torch.history import TorchHistory
from tests.support import simulated
from tests.support.simulated import user

SCALE = 256
GIB = 2**30
TOTAL, CONTEXT = 40 * GIB - 480 * 2**20, GIB // 2
NEIGHBOUR_PID = 1
_DISPATCHING = (__file__, "torch/_compile.py", "torch/_dynamo/eval_frame.py")


class HostCard(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.live, self.history = {}, None
        self.allocated = self.peak = self.turnover = self.allocations = self.neighbour = 0
        self.limit = TOTAL

    def free(self):
        return TOTAL - CONTEXT - self.neighbour - self.allocated

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if refused := self._count(result):
            del result, args, kwargs  # a real allocator has no frame to keep them
            raise torch.OutOfMemoryError(self._message(refused))
        return result

    def _count(self, result):
        for tensor in tree_leaves(result):
            storage = tensor.untyped_storage() if isinstance(tensor, torch.Tensor) else None
            if storage is None or tensor.is_meta or storage.data_ptr() * SCALE in self.live:
                continue
            address, size = storage.data_ptr() * SCALE, storage.nbytes() * SCALE
            if size > min(self.free(), self.limit - self.allocated):
                self._note("oom", 0, size)
                return size
            if size:
                self.live[address] = size
                self.allocated, self.turnover = self.allocated + size, self.turnover + size
                self.peak, self.allocations = max(self.peak, self.allocated), self.allocations + 1
                self._note("alloc", address, size)
                weakref.finalize(storage, self._release, address)
        return 0

    def _release(self, address):
        self.allocated -= (size := self.live.pop(address))
        self._note("free_requested", address, size)

    def _message(self, size):
        limit = f"{self.limit / GIB:.2f} GiB allowed; " * (self.limit < TOTAL)
        return (
            f"CUDA out of memory. Tried to allocate {size / 2**20:.2f} MiB. GPU 0 has a total"
            f" capacity of {TOTAL / GIB:.2f} GiB of which {self.free() / 2**20:.2f} MiB is free."
            f" {limit}Of the allocated memory {self.allocated / GIB:.2f} GiB is allocated by"
            " PyTorch, and 0 bytes is reserved by PyTorch but unallocated."
        )

    def _note(self, action, address, size):
        if self.history is None:
            return
        frames, frame = [], sys._getframe()
        while frame := frame.f_back:
            code = frame.f_code
            if code.co_name == "_engine_run_backward":  # on a GPU it has a thread of its own
                break
            if not code.co_filename.endswith(_DISPATCHING):
                frames.append(
                    {"filename": code.co_filename, "line": frame.f_lineno, "name": code.co_name}
                )
        entry = {"action": action, "addr": address, "size": size, "time_us": time.time() * 1e6}
        self.history.append(entry if action == "free_requested" else entry | {"frames": frames})

    # What follows has the names and shapes of torch.cuda.

    def memory_stats_as_nested_dict(self, _ordinal):
        used = CONTEXT + self.allocated
        neighbours = [(0, NEIGHBOUR_PID, self.neighbour)] * bool(self.neighbour)
        simulated.set_processes((0, os.getpid(), used), *neighbours)
        row = {"current": self.allocated, "peak": self.peak, "allocated": self.turnover}
        pools = dict.fromkeys(("all", "small_pool", "large_pool"), row | {"freed": 0})
        names = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
        return dict.fromkeys(names, pools) | {
            "allocation": {"all": {"allocated": self.allocations}}
        }

    def memory_snapshot(self):
        return [
            {"device": 0, "address": address, "total_size": size, "active_size": size}
            | {"blocks": [{"address": address, "size": size, "state": "active_allocated"}]}
            for address, size in self.live.items()
        ]

    def reset_peak_memory_stats(self, _ordinal=0):
        self.peak = self.allocated

    def set_per_process_memory_fraction(self, fraction, _ordinal=0):
        self.limit = int(TOTAL * fraction)

    def _record_memory_history(self, enabled="all", max_entries=None, **_options):
        self.history = deque(maxlen=max_entries) if enabled else None

    def _snapshot(self):
        return {"segments": self.memory_snapshot(), "device_traces": [list(self.history or ())]}


CARD = HostCard()


def plug_in():
    """The tests' cells then find the card under torch.cuda's usual names too."""
    user.use_device()
    card = CARD.__enter__()
    memory = SimpleNamespace(
        _record_memory_history_impl=card._record_memory_history,
        _record_memory_history_legacy=None,
        _record_memory_history=lambda *a, **k: memory._record_memory_history_impl(*a, **k),
        _snapshot=card._snapshot,
    )
    cuda = SimpleNamespace(
        memory=memory,
        memory_stats_as_nested_dict=card.memory_stats_as_nested_dict,
        _lazy_call=lambda start: start(),
        get_allocator_backend=lambda: "native",
        device_count=lambda: 1,
    )
    flags = SimpleNamespace(_cuda_isHistoryEnabled=lambda: card.history is not None)
    describe = Torch._describe

    def scaled(adapter, array):
        sizes = ("address", "bytes", "storage_address", "storage_bytes")
        return [
            ref._replace(place="cuda:0", **{name: getattr(ref, name) * SCALE for name in sizes})
            for ref in describe(adapter, array)
        ]

    Torch._describe = scaled
    Torch.read_allocator = lambda _, n, *, detailed: allocator.read_allocator(
        card, "cuda:0", n, detailed
    )
    Torch.actions = lambda *_: {"reset_peak_stats": card.reset_peak_memory_stats}
    Torch.start_history = lambda adapter, most: TorchHistory(
        SimpleNamespace(cuda=cuda, _C=flags), adapter.place, most
    )
    torch.cuda.memory_allocated = lambda: card.allocated
    torch.cuda.max_memory_allocated = lambda: card.peak
    torch.cuda.mem_get_info = lambda: (card.free(), TOTAL)
    torch.cuda.reset_peak_memory_stats = card.reset_peak_memory_stats
    torch.cuda.set_per_process_memory_fraction = card.set_per_process_memory_fraction
    torch.cuda.memory._record_memory_history = memory._record_memory_history
    torch.cuda.memory._snapshot = card._snapshot
