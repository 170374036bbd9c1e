"""RMM, the memory manager of RAPIDS: its pool, and its counters if the user has turned them on."""

from collections.abc import Iterator

from devexplorer.frameworks.base import Adapter
from devexplorer.model.identity import cuda_id
from devexplorer.model.memory import Allocator


class Rmm(Adapter):
    name = "rmm"

    def read_allocator(self, ordinal: int, *, detailed: bool) -> Iterator[object]:
        """Without a counter above the pool, all of the pool counts as allocated."""
        resource, used, pool = self.module.get_per_device_resource(ordinal), None, 0
        while resource is not None and not pool:
            if isinstance(resource, self.module.StatisticsResourceAdaptor) and used is None:
                used = resource.allocation_counts.current_bytes
            elif isinstance(resource, self.module.PoolMemoryResource):
                pool = resource.pool_size()
            resource = getattr(resource, "upstream_mr", None)
        used = pool if used is None else used
        if pool or used:
            yield Allocator(cuda_id(ordinal), self.name, used, max(pool, used), 0)
