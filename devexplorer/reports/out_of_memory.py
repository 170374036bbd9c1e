"""The figures in an out-of-memory error's text."""

import math
import re

from devexplorer.model.failure import ErrorFigures

_SIZE = r"([\d.,]+) ?(bytes|B|[KMGT]iB)"
_UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
_LARGEST_BYTES = 2**63 - 1  # that a file can hold
# What marks the error, and whose it then is. The first that is found wins.
_SIGNS = {
    r"(CUDA|HIP|XPU) out of memory|Allocation on device \d+ would exceed allowed memory": "torch",
    r"Out of memory allocating [\d,]+ bytes": "cupy",
    r"OOM when allocating tensor.* on \S*GPU:\d": "tensorflow",
    r"RESOURCE_EXHAUSTED.*(Out of memory|OUT_OF_MEMORY|Failed to allocate request)": "jax",
    r"out_of_memory: (CUDA error|RMM failure)": "rmm",
    r"(CUDA|HIP) error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation": None,
}
# These have other causes too, so they count only on a device that is nearly full.
_INDIRECT_SIGNS = (
    r"CU(BLAS|DNN|FFT|SOLVER)_\w*(ALLOC_FAILED|NOT_INITIALIZED)|NVML_SUCCESS == r INTERNAL"
)
_ORDINAL = r"\b(?:GPU[ :]|on device (?:ordinal )?)(\d{1,4})\b"
# Each figure's wordings, in which "#" is the size.
_FIGURES = {
    "requested": (r"allocat(?:e|ing) (?:request for )?#", r"Requested +: #"),
    "free": (r"# (?:is )?free", r"Free \(according to CUDA\): #"),
    "allocated": (r"# (?:is allocated by PyTorch|already allocated)", r"Currently allocated +: #"),
    "cached": (r"# is reserved by PyTorch but unallocated",),
    "reserved": (r"# reserved in total",),
    "limit": (r"# allowed", r"limit set to: #", r"memory fraction\)\s+: #"),
}
_TENSOR = r"with shape ?\[([\d,]{0,200})\] and type ([a-z]+)(\d*)"
_TYPE_BITS = {"float": 32, "double": 64, "half": 16, "bool": 8}


def read_figures(text: str) -> ErrorFigures | None:
    """What an out-of-memory error's text says, or None for any other error."""
    owners = [owner for sign, owner in _SIGNS.items() if re.search(sign, text)]
    if not owners:
        return ErrorFigures(is_indirect=True) if re.search(_INDIRECT_SIGNS, text) else None
    ordinal = re.search(_ORDINAL, text)
    sizes = {name: _size(wordings, text) for name, wordings in _FIGURES.items()}
    if sizes["reserved"] is not None and sizes["allocated"] is not None:
        sizes["cached"] = max(sizes["reserved"] - sizes["allocated"], 0)
    return ErrorFigures(
        framework=owners[0],
        ordinal=int(ordinal[1]) if ordinal else None,
        requested_bytes=sizes["requested"] or _tensor_bytes(text),
        free_bytes=sizes["free"],
        allocated_bytes=sizes["allocated"],
        cached_bytes=sizes["cached"],
        limit_bytes=sizes["limit"],
    )


def _size(wordings: tuple[str, ...], text: str) -> int | None:
    matches = (re.search(wording.replace("#", _SIZE), text) for wording in wordings)
    if (match := next(filter(None, matches), None)) is None:
        return None
    try:
        size = round(float(match[1].replace(",", "")) * _UNITS.get(match[2], 1))
    except (ValueError, OverflowError):
        return None
    return min(size, _LARGEST_BYTES)


def _tensor_bytes(text: str) -> int | None:
    """TensorFlow gives a shape and a type instead of a size."""
    match = re.search(_TENSOR, text)
    if not match or not (bits := int(match[3][:3] or _TYPE_BITS.get(match[2], 0))):
        return None
    return min(math.prod(map(int, re.findall(r"\d+", match[1]))) * bits // 8, _LARGEST_BYTES)
