"""Times `dx.holders` among many objects: `python benchmarks/holders.py`. Needs PyTorch."""

import statistics
import time

import torch

import devexplorer as dx


class Record:
    def __init__(self, number):
        self.number, self.name = number, "record"


def build(objects, tensors):
    """Instances, dicts and lists in equal parts, with the tensors spread evenly among them."""
    makers = (Record, lambda n: {"number": n, "name": "dict"}, lambda n: [n, "list"])
    heap = [makers[number % 3](number) for number in range(objects)]
    heap[:: objects // tensors] = [{"tensor": torch.zeros(4)} for _ in range(tensors)]
    return heap


dx.holders("cpu")  # the imports
for objects, tensors in ((1_000_000, 10_000), (10_000_000, 100_000)):
    data = build(objects, tensors)
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        found = dx.holders("cpu")
        seconds.append(time.perf_counter() - start)
    assert (found.variable == "data").sum() == tensors
    spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
    print(f"{tensors:,} among {objects:,}: {statistics.median(seconds):.2f} s ({spread})")
    del data
