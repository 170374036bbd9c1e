"""Gives each CUDA device attribute a group, a unit and a meaning, using rules on its name.

An attribute that is newer than these rules is still shown, as a plain number.
"""

import re
from collections.abc import Callable

from devexplorer.model.modes import COMPUTE_MODES
from devexplorer.model.records import Property
from devexplorer.model.unavailable import CUDA

# The first pattern that is found in the name wins.
_GROUPS = {
    r"SURFACE": "Surfaces",
    r"TEXTURE|TEX2D|CUDA_ARRAY": "Textures",
    r"CLOCK_RATE": "Clocks",
    r"ECC": "ECC",
    r"PCI_": "PCIe",
    r"NUMA_(ID|CONFIG)": "Affinity",
    r"COMPUTE_CAPABILITY|MULTI_GPU_BOARD|INTEGRATED": "Identity",
    r"COMPUTE_MODE|TCC_|MPS_|EXEC_TIMEOUT": "Modes",
    r"RDMA|DMA_BUF|HANDLE_TYPE|IPC|INTEROP|_CIG_|MULTICAST|ENDPOINT|REMOTE": "Sharing",
    r"STREAM|ASYNC_ENGINE|OVERLAP|CONCURRENT_KERNELS|PREEMPTION": "Streams",
    r"MANAGED|PAGEABLE|HOST_|UNIFIED_ADDRESSING|VIRTUAL_|POOL": "Unified and host memory",
    r"MEMORY|MEM_|CACHE|PITCH|COMPRESSION|POLICY_WINDOW": "Memory",
    r"THREADS|BLOCK|GRID|WARP|REGISTERS|MULTIPROCESSOR|LAUNCH|PRECISION": "Execution",
}
_UNITS = {
    r"CLOCK_RATE": "kHz",
    r"BUS_WIDTH": "bits",
    r"SHARED_MEMORY_PER|CONSTANT_MEMORY|(CACHE|WINDOW)_SIZE|PITCH|ALIGNMENT|M_LENGTH": "bytes",
    r"THREADS_PER|BLOCK_DIM|WARP_SIZE": "threads",
    r"GRID_DIM|BLOCKS_PER": "blocks",
    r"REGISTERS_PER": "registers",
    r"_LAYERS$|NUMSLICES": "layers",
    r"^MAXIMUM_(TEXTURE|SURFACE)": "elements",
}
_YES_OR_NO = re.compile(
    r"_SUPPORTED$|_ENABLED$|^CAN_|^CONCURRENT_|_LAUNCH$|^UNIFIED_|^PAGEABLE_|^DIRECT_MANAGED"
    r"|^(GPU_OVERLAP|KERNEL_EXEC_TIMEOUT|INTEGRATED|TCC_DRIVER|MANAGED_MEMORY|MULTI_GPU_BOARD)$"
)


def _flags(*names: str) -> Callable[[int], str]:
    def words(mask: int) -> str:
        labels = dict(enumerate(names))
        bits = (bit for bit in range(mask.bit_length()) if mask >> bit & 1)
        return ", ".join(labels.get(bit, f"bit {bit}") for bit in bits) or "none"

    return words


def _pci_ids(packed: int) -> str:
    return f"{packed & 0xFFFF:04x}:{packed >> 16 & 0xFFFF:04x}"


_MEANINGS: dict[str, Callable[[int], str | None]] = {
    "COMPUTE_MODE": COMPUTE_MODES.get,
    "GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS": _flags("host", "stream memory operations"),
    "GPU_DIRECT_RDMA_WRITES_ORDERING": {0: "none", 100: "owner", 200: "all devices"}.get,
    "GPU_PCI_DEVICE_ID": _pci_ids,
    "GPU_PCI_SUBSYSTEM_ID": _pci_ids,
    "HOST_NUMA_ID": {-1: "none"}.get,
    "MEM_DECOMPRESS_ALGORITHM_MASK": _flags("deflate", "snappy", "LZ4"),
    "MEMPOOL_SUPPORTED_HANDLE_TYPES": _flags("file descriptor", "Win32", "Win32 KMT", "fabric"),
    "NUMA_CONFIG": {0: "not a NUMA node", 1: "a NUMA node"}.get,
    "NUMA_ID": {-1: "none"}.get,
    "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": "{}:1".format,
}


def attribute_property(device: str, name: str, value: int | None) -> Property:
    """`name` is the enum member's, without `CU_DEVICE_ATTRIBUTE_`."""
    group = first_rule(_GROUPS, name) or "Other"
    if _YES_OR_NO.search(name) and value in (0, 1):
        return Property(device, group, name, CUDA, bool(value))
    meaning = _MEANINGS[name](value) if name in _MEANINGS and value is not None else None
    return Property(device, group, name, CUDA, value, first_rule(_UNITS, name), meaning)


def first_rule(rules: dict[str, str], name: str) -> str | None:
    return next((outcome for pattern, outcome in rules.items() if re.search(pattern, name)), None)
