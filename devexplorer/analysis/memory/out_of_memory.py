"""Which kind of out-of-memory error it was, from the error's text and the machine just after."""

import re
from typing import Literal, NamedTuple

from devexplorer.analysis.memory import ledger
from devexplorer.model.memory import Allocator
from devexplorer.model.records import Device, Machine

Kind = Literal[
    "too large", "fragmented", "hidden references", "another framework's pool", "another process"
]

_SIZE = r"([\d.,]+) ?(bytes|B|[KMGT]iB)"
_UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
# What marks the error, and whose it then is.
_SIGNS = {
    r"CUDA out of memory": "torch",
    r"Out of memory allocating [\d,]+ bytes": "cupy",
    r"RESOURCE_EXHAUSTED.*(Out of memory|OUT_OF_MEMORY)": "jax",
    r"CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation": None,
}
# These have other causes too, so they count only on a device that is nearly full.
_INDIRECT_SIGNS = (
    r"CU(BLAS|DNN|FFT|SOLVER)_\w*(ALLOC_FAILED|NOT_INITIALIZED)|NVML_SUCCESS == r INTERNAL"
)
_NEARLY_FULL = 0.05
# Below this share of the device, getting it back would only put the error off by a step.
_WORTH_NAMING = 0.01


class Failure(NamedTuple):
    """What the error's text says about the moment of failure."""

    framework: str | None
    is_indirect: bool = False
    ordinal: int | None = None
    requested_bytes: int | None = None
    free_bytes: int | None = None
    cached_bytes: int | None = None
    limit_bytes: int | None = None


class Diagnosis(NamedTuple):
    """The cause of an error. `bytes` is what it holds, or for "too large" what was lacking."""

    kind: Kind
    device: Device
    failure: Failure
    bytes: int = 0
    pool: Allocator | None = None
    limit_bytes: int | None = None


def read_failure(text: str) -> Failure | None:
    """What an out-of-memory error's text says, or None for any other error."""
    owners = [owner for sign, owner in _SIGNS.items() if re.search(sign, text)]
    if not owners:
        return Failure(None, is_indirect=True) if re.search(_INDIRECT_SIGNS, text) else None
    ordinal = re.search(r"\bGPU (\d+)\b", text)
    return Failure(
        framework=owners[0],
        ordinal=int(ordinal[1]) if ordinal else None,
        requested_bytes=_size(rf"allocat(?:e|ing) {_SIZE}", text),
        free_bytes=_size(rf"{_SIZE} (?:is )?free", text),
        cached_bytes=_size(rf"{_SIZE} is reserved by PyTorch but unallocated", text),
        limit_bytes=_size(rf"{_SIZE} allowed", text),
    )


def _size(pattern: str, text: str) -> int | None:
    if (match := re.search(pattern, text)) is None:
        return None
    try:
        return round(float(match[1].replace(",", "")) * _UNITS.get(match[2], 1))
    except (ValueError, OverflowError):
        return None


def diagnose(machine: Machine, failure: Failure) -> Diagnosis | None:
    """The largest cause that is worth naming, if those together would have made room."""
    device = _device(machine, failure)
    if device is None or not (total := device.telemetry.memory_total_bytes):
        return None
    free = failure.free_bytes
    free = device.telemetry.memory_free_bytes or 0 if free is None else free
    if failure.is_indirect and free > total * _NEARLY_FULL:
        return None
    pools = [pool for pool in machine.allocators if pool.device == device.id]
    own = next((pool for pool in pools if pool.framework == failure.framework), None)
    limit = failure.limit_bytes or (own.limit_bytes if own else None)
    room = max(limit - (own.reserved_bytes if own else 0), 0) if limit else free
    limit = limit if room < free else None  # only then is the limit what was hit
    request = failure.requested_bytes or 0
    base = Diagnosis("too large", device, failure, pool=own, limit_bytes=limit)

    causes = []
    for found in (found for found in machine.live_arrays if found.device == device.id):
        # What the failed call itself made is in its traceback, but was no leftover then.
        hidden = found.hidden_bytes - found.last_error_bytes
        causes.append(base._replace(kind="hidden references", bytes=hidden))
    # Only the error's own figure will do: by now the cache also has what the failed call let go.
    cached = failure.cached_bytes or 0
    if cached >= request > 0:
        causes.append(base._replace(kind="fragmented", bytes=cached))
    if limit is None:
        rivals = (pool for pool in pools if pool is not own)
        causes += [
            base._replace(kind="another framework's pool", bytes=p.cached_bytes, pool=p)
            for p in rivals
        ]
        others = dict(ledger.ledger(machine, device))[ledger.OTHERS]
        causes.append(base._replace(kind="another process", bytes=others or 0))
    causes = [cause for cause in causes if cause.bytes >= (limit or total) * _WORTH_NAMING]
    shortfall = request - min(room, free)
    spare = 0 if any(cause.kind == "fragmented" for cause in causes) else cached
    if causes and sum(cause.bytes for cause in causes) + spare >= shortfall:
        return max(causes, key=lambda cause: cause.bytes)
    return base._replace(bytes=max(shortfall, 0))


def _device(machine: Machine, failure: Failure) -> Device | None:
    """The device that the error names, or else the kernel's fullest."""
    if failure.ordinal is not None:
        return next((d for d in machine.numbered() if d.ordinal == failure.ordinal), None)
    used = {context.device for context in machine.contexts if context.state != "inactive"}
    visible = machine.numbered()
    candidates = [device for device in visible if device.id in used] or visible
    return min(candidates, key=lambda d: d.telemetry.memory_free_bytes or 0, default=None)
