"""A GPU of two tiles that two back ends expose, a CPU, and an NVIDIA GPU through a plug-in."""

import json
import os
from types import SimpleNamespace


class SyclDevice:
    driver_version, global_mem_size, max_compute_units, sub_group_sizes = (
        "1.6",
        2**36,
        448,
        [16, 32],
    )
    has_aspect_fp16 = has_aspect_fp64 = has_aspect_atomic64 = True
    local_mem_size = max_mem_alloc_size = global_mem_cache_size = 2**17
    max_clock_frequency, max_work_group_size, max_num_sub_groups = 1600, 1024, 64

    def __init__(self, selector, name, vendor="Intel(R) Corporation", gpu=None):
        backend, kind, number = selector.split(":")
        self.name, self.vendor, self.composite_device = name, vendor, gpu
        self.backend, self.device_type = SimpleNamespace(name=backend), SimpleNamespace(name=kind)
        self.sycl_platform = SimpleNamespace(name=f"{backend} {kind}", version="1.3")
        self.has_aspect_is_component = gpu is not None
        if number:
            self.filter_string = selector

    def can_access_peer(self, peer, value="access_supported"):
        return value == "access_supported"


def get_devices():
    if not json.loads(os.environ.get("DOUBLE", "{}")).get("sycl_runtime", True):
        return []
    gpu = SyclDevice("level_zero:gpu:", "Intel Max")
    return [
        SyclDevice("opencl:cpu:0", "Some CPU"),
        *(SyclDevice(f"opencl:gpu:{n}", "Intel Graphics [0x0bd5]") for n in range(2)),
        *(SyclDevice(f"level_zero:gpu:{n}", "Intel Max", gpu=gpu) for n in range(2)),
        SyclDevice("cuda:gpu:0", "Simulated GPU", "NVIDIA Corporation"),
    ]
