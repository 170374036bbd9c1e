"""What an out-of-memory error's own figures prove, without the kernel that raised it."""

from collections.abc import Callable

from devexplorer.analysis.doctor.commands import list_processes
from devexplorer.analysis.doctor.finding import Finding
from devexplorer.analysis.memory.causes.cause import Cause
from devexplorer.analysis.memory.pools import (
    PREALLOCATING,
    before_importing,
    grow_on_demand,
    lift_limit,
)
from devexplorer.analysis.steps import (
    Edit,
    Fix,
    Note,
    SetVariable,
    Shell,
)
from devexplorer.model.failure import ErrorFigures
from devexplorer.model.gpu_errors import GpuError
from devexplorer.model.records import Machine
from devexplorer.model.units import size

_CONTEXT_BYTES = 2**30  # at most, with its libraries' kernels
# Shares of the card. The error does not say how much more the step needed, so a gain must be large;
# or else the request, in which case it is likely to be the step's peak.
_LARGE_SHARE, _FRAGMENTED_SHARE, _LARGE_REQUEST = 0.25, 0.05, 0.01


def from_figures(machine: Machine, error: GpuError) -> Finding | None:
    """None if the error gives too few figures to tell one cause from another."""
    figures = error.figures or ErrorFigures()
    if not figures.requested_bytes:
        return None
    causes: tuple[Callable[[ErrorFigures], Cause | None], ...] = (
        _larger_than_the_card,
        lambda figures: _capped(figures, error.vendor),
        lambda figures: _elsewhere(figures, list_processes(error.vendor)),
        lambda figures: _fragmented(figures, machine.is_windows()),
        _too_large,
    )
    if (cause := next(filter(None, (each(figures) for each in causes)), None)) is None:
        return None
    return Finding(
        cause.code,
        "error",
        f"Out of GPU memory: {cause.what}",
        f"{_as_told(figures)} {cause.why}",
        cause.fix,
        cause.needs_restart,
    )


def _as_told(figures: ErrorFigures) -> str:
    text = f"{figures.framework or 'The code'} asked for {size(figures.requested_bytes)}"
    if figures.total_bytes and figures.free_bytes is not None:
        text += f", with {size(figures.free_bytes)} of {size(figures.total_bytes)} free"
    if figures.allocated_bytes is not None:
        text += f". It had {size(figures.allocated_bytes)} in use"
    return f"{text}."


def _reserved(figures: ErrorFigures) -> int:
    return (figures.allocated_bytes or 0) + (figures.cached_bytes or 0)


def _larger_than_the_card(figures: ErrorFigures) -> Cause | None:
    if not figures.total_bytes or (figures.requested_bytes or 0) <= figures.total_bytes:
        return None
    fix = [Edit("Check the shapes on the failing line, or work through the data in slices.")]
    why = "Nothing that could be freed would be enough."
    return Cause("oom-too-large", "one tensor is larger than the whole card", why, fix)


def _capped(figures: ErrorFigures, vendor: str) -> Cause | None:
    limit, request, free = figures.limit_bytes, figures.requested_bytes or 0, figures.free_bytes
    if not limit or (free is not None and free <= max(limit - _reserved(figures), request)):
        return None
    name = figures.framework or ""
    fix = [lift_limit(name, vendor, figures.ordinal or 0)]
    why = "The card had room for the request." if free else "The card may have room."
    return Cause("oom-capped", f"{name} reached its limit of {size(limit)}", why, fix)


def _elsewhere(figures: ErrorFigures, listing: Shell) -> Cause | None:
    total, free, request = figures.total_bytes, figures.free_bytes, figures.requested_bytes or 0
    if not total or free is None or figures.allocated_bytes is None:
        return None
    pool = _reserved(figures) + _CONTEXT_BYTES
    process = figures.process_bytes or pool
    others, beside = total - free - process, process - pool
    if max(others, beside) < max(total * _LARGE_SHARE, request - free):
        return None
    if beside > others:
        fix = grow_on_demand(*PREALLOCATING)
        what = f"this process holds {size(beside)} outside PyTorch"
        why = "JAX and TensorFlow take most of a card in advance; other libraries keep pools too."
        return Cause("oom-other-framework", what, why, fix, needs_restart=True)
    why = (
        "That memory is in other processes."
        if figures.process_bytes
        else "That memory is in another process, or in another framework of this one."
    )
    fix = [Note("See who has it. End what is yours and done with, or use another GPU."), listing]
    return Cause("oom-other-process", f"something else holds {size(others)}", why, fix)


def _fragmented(figures: ErrorFigures, on_windows: bool) -> Cause | None:
    total, request = figures.total_bytes or 0, figures.requested_bytes or 0
    cached, free = figures.cached_bytes or 0, figures.free_bytes or 0
    is_much = cached >= total * _FRAGMENTED_SHARE or request >= total * _LARGE_REQUEST
    if not (total and is_much and free < request <= cached + free):
        return None
    can_expand = figures.has_expandable_segments and not on_windows
    setting = "expandable_segments:True" if can_expand else "max_split_size_mb:128"
    fix = before_importing("torch", SetVariable("PYTORCH_CUDA_ALLOC_CONF", setting))
    what = f"{size(cached)} is cached, but in pieces too small for the request"
    why = "In one piece, the cache and the free memory would have served it. If it still fails,"
    return Cause("oom-fragmented", what, f"{why} the batch is too large.", fix, needs_restart=True)


def is_nearly_full(figures: ErrorFigures) -> bool:
    """If not, the host's memory may be what ran out, as on Windows and WSL."""
    free = figures.free_bytes
    return free is not None and free <= 2 * (figures.requested_bytes or 0) + 2**25


def _too_large(figures: ErrorFigures) -> Cause | None:
    if figures.allocated_bytes is None or not is_nearly_full(figures):
        return None
    fix: Fix = [
        Edit(
            "Use a smaller batch or shorter inputs. If it failed while loading, use a smaller"
            " model."
        ),
        Edit("If it failed only after many steps, look for a leak, such as losses.append(loss)."),
        Note("Under %load_ext devexplorer, the error gets a note that tells these apart."),
    ]
    why = "No other process, limit or fragments take enough of the card to be the likely cause."
    total, free, process = figures.total_bytes, figures.free_bytes or 0, figures.process_bytes
    if total and process and (others := total - free - process) > _CONTEXT_BYTES:
        why = f"Other processes hold {size(others)}; if the work nearly fits, that may be enough."
    return Cause("oom-too-large", "the work is too large for the card", why, fix)
