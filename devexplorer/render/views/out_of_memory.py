"""The note under an out-of-memory traceback."""

from typing import NamedTuple

from devexplorer.analysis.memory.out_of_memory import Diagnosis
from devexplorer.model.records import Machine
from devexplorer.model.units import size
from devexplorer.render.formatting import cuda_name, process_name

_TOP_HOLDERS = 3
_SMALLER = "a smaller batch, a lower precision or activation checkpointing"


class Note(NamedTuple):
    headline: str
    figures: str
    holders: str
    next_step: str


def note(machine: Machine, diagnosis: Diagnosis) -> Note:
    device, failure = diagnosis.device, diagnosis.failure
    cause, next_step = _explain(machine, diagnosis)
    figures = {
        "asked for": failure.requested_bytes,
        "free then": failure.free_bytes,
        "free now": device.telemetry.memory_free_bytes,
        f"{failure.framework}'s limit": diagnosis.limit_bytes,
        "total": device.telemetry.memory_total_bytes,
    }
    shares = [share for share in machine.shares if share.device == device.id][:_TOP_HOLDERS]
    holders = ", ".join(f"{s.variable} {size(s.alone_bytes + s.shared_bytes)}" for s in shares)
    opening = "Probably out of" if failure.is_indirect else "Out of"
    return Note(
        headline=f"{opening} memory on {device.label} ({cuda_name(device)}): {cause}",
        figures=" · ".join(f"{word} {size(n)}" for word, n in figures.items() if n is not None),
        holders=holders and f"Top holders: {holders}.",
        next_step=f"Next: {next_step}",
    )


def _explain(machine: Machine, diagnosis: Diagnosis) -> tuple[str, str]:
    held, pool = size(diagnosis.bytes), diagnosis.pool
    framework = pool.framework if pool else None
    match diagnosis.kind:
        case "hidden references":
            cause = f"{held} is held by hidden references (old outputs and tracebacks)."
            return cause, "Run %gpu free, then this cell again."
        case "fragmented":
            cause = f"fragmented. {held} is cached, but in pieces too small for the request."
            if framework == "torch" and pool and not pool.expandable:
                setting = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
                return cause, f"Restart with {setting} set before torch is imported."
            return (
                cause,
                "Delete the arrays that you no longer need (%gpu who), then run %gpu free.",
            )
        case "another framework's pool":
            cause = f"another framework's pool. {framework} caches {held} that it does not use."
            if framework == "jax":
                setting = "XLA_PYTHON_CLIENT_PREALLOCATE=false"
                return cause, f"Restart with {setting} set before JAX is imported."
            return cause, "Run %gpu free, then this cell again."
        case "another process":
            return _other_process(machine, diagnosis)
        case "too large":
            return "the work is too large.", _make_room(machine, diagnosis)


def _make_room(machine: Machine, diagnosis: Diagnosis) -> str:
    shares = (s for s in machine.shares if s.device == diagnosis.device.id and s.root == "variable")
    largest = max(shares, key=lambda share: share.alone_bytes, default=None)
    if largest and largest.alone_bytes >= diagnosis.bytes > 0:
        spare = f"{largest.variable} ({size(largest.alone_bytes)})"
        return f"Delete {spare} if you are done with it, or use {_SMALLER}; then run %gpu free."
    return f"Use {_SMALLER}; run %gpu free before you retry."


def _other_process(machine: Machine, diagnosis: Diagnosis) -> tuple[str, str]:
    here = [process for process in machine.processes if process.device == diagnosis.device.id]
    others = [process for process in here if process.origin != "this kernel"]
    largest = max(others, key=lambda process: process.memory_bytes or 0)
    cause = f"another process. {process_name(largest)} holds {size(largest.memory_bytes)}."
    if largest.user not in {process.user for process in here if process.origin == "this kernel"}:
        return cause, f"Ask {largest.user or 'its owner'} to free it, or use another GPU."
    if largest.notebook:
        return cause, f"Shut down the kernel of {largest.notebook}, if you are done with it."
    return cause, f"End PID {largest.pid} if you are done with it, or use another GPU."
