"""CUDA's own memory pools, which `cudaMallocAsync` draws on."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from devexplorer.frameworks.base import Adapter, MemoryRecord
from devexplorer.model.identity import cuda_id
from devexplorer.model.memory import Allocator, AllocatorStat
from devexplorer.model.missing import Missing, known
from devexplorer.resolver.cuda import Cuda

_MEASURES = {"allocated": "USED", "reserved": "RESERVED"}


class CudaPools(Adapter):
    """The default pool and the current one: the driver cannot list the others."""

    name = "CUDA pool"
    modules = ("cuda.bindings.driver",)  # imported by the time a context is entered
    _cuda = Cuda()

    def _pools(self, ordinal: int) -> list[Any]:
        torch_cuda = sys.modules.get("torch.cuda")
        if (
            torch_cuda
            and torch_cuda.is_initialized()
            and torch_cuda.get_allocator_backend() != "native"
        ):
            return []  # torch then reports these same bytes as its own
        device = known(self._cuda.call("cuDeviceGet", ordinal))
        getters = () if device is None else ("cuDeviceGetDefaultMemPool", "cuDeviceGetMemPool")
        pools = (self._cuda.call(getter, device) for getter in getters)
        return list({int(pool): pool for pool in pools if not isinstance(pool, Missing)}.values())

    def _total(self, pools: list[Any], name: str) -> int:
        attribute = self._cuda.members("CUmemPool_attribute")[f"CU_MEMPOOL_ATTR_{name}"]
        answers = (self._cuda.call("cuMemPoolGetAttribute", pool, attribute) for pool in pools)
        return sum(int(answer) for answer in answers if not isinstance(answer, Missing))

    def read_allocator(self, ordinal: int, *, detailed: bool) -> Iterator[MemoryRecord]:
        pools, device = self._pools(ordinal), cuda_id(ordinal)
        now = {name: self._total(pools, f"{word}_MEM_CURRENT") for name, word in _MEASURES.items()}
        if not now["reserved"]:
            return
        cache = now["reserved"] - now["allocated"]
        yield Allocator(device, self.name, now["allocated"], now["reserved"], cache)
        for name, word in _MEASURES.items() if detailed else ():
            peak = self._total(pools, f"{word}_MEM_HIGH")
            yield AllocatorStat(device, self.name, name, "all", now[name], peak)

    def actions(self, ordinal: int) -> dict[str, Callable[[], object]]:
        pools = self._pools(ordinal)
        if not self._total(pools, "RESERVED_MEM_CURRENT"):
            return {}
        return {"empty_cache": lambda: [self._cuda.call("cuMemPoolTrimTo", p, 0) for p in pools]}
