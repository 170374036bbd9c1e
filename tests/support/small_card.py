"""Lets several kernels run out of memory on one real GPU at once.

PyTorch's own allocator refuses what goes beyond `TOTAL`. devexplorer would rightly blame that
limit, so it is told that the GPU is this small, and has no other process.
"""

from dataclasses import replace

import torch

from devexplorer.api import last_error

TOTAL = 8 * 2**30
_failure_on = last_error.failure_on


def _on_the_small_gpu(machine, error):
    failure, figures = _failure_on(machine, error), error.figures
    free = TOTAL - figures.allocated_bytes - figures.cached_bytes
    return replace(
        failure,
        figures=replace(figures, total_bytes=TOTAL, free_bytes=free, limit_bytes=None),
        total_bytes=TOTAL,
        free_bytes=TOTAL - sum(pool.reserved_bytes for pool in failure.pools),
        pools=tuple(replace(pool, limit_bytes=None) for pool in failure.pools),
        others_bytes=0,
        other_process=None,
    )


def plug_in():
    last_error.failure_on = _on_the_small_gpu
    torch.cuda.set_per_process_memory_fraction(TOTAL / torch.cuda.mem_get_info()[1])
