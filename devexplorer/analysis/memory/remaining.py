"""Describes the memory that is still in use after `%gpu free`, and how to free more."""

from collections.abc import Iterator, Sequence

from devexplorer.analysis.memory.freeing import delete, free_magic, free_owners, holds
from devexplorer.analysis.memory.pools import grow_on_demand
from devexplorer.analysis.steps import FREE, Fix, Run, as_cell
from devexplorer.model.failure import CONTAINERS, Group, ResultOwner
from devexplorer.model.identity import HOST
from devexplorer.model.memory import FFT_PLANS
from devexplorer.model.records import Machine
from devexplorer.model.units import size
from devexplorer.model.variable_paths import as_name

# A part is listed only if it has this many bytes, and this share of the remaining memory.
_LEAST_BYTES, _LEAST_SHARE = 2**20, 0.05
_WORKSPACE_BYTES = 256 * 2**20
_MOST_NAMED = 3


def what_remains(
    machine: Machine, owners: Sequence[ResultOwner], group: Group | None, *, may_delete: bool
) -> list[str]:
    """Return a sentence for the total, then one for each large part with the code to free it.

    Deleting variables that hold no autograd graph is suggested only if `may_delete` is true.
    """
    named = sum(total.bytes - total.hidden_bytes for total in machine.live_arrays)
    hidden = sum(total.hidden_bytes for total in machine.live_arrays)
    pooled = sum(pool.reserved_bytes - (pool.releasable_bytes or 0) for pool in machine.allocators)
    if (total := max(named, pooled - hidden)) < _LEAST_BYTES:
        return []
    least = max(_LEAST_BYTES, total * _LEAST_SHARE)
    is_host = any(found.device == HOST for found in machine.live_arrays)
    shares = (s for s in machine.shares if s.root in ("variable", "other"))
    sizes = ((share.variable, share.alone_bytes + share.shared_bytes) for share in shares)
    largest = [(name, held) for name, held in sizes if held >= least][:_MOST_NAMED]
    holders = ", ".join(f"{as_name(name)} ({size(held)})" for name, held in largest)
    parts = [
        *_variables(owners, group if may_delete else None, least, is_host=is_host),
        *_pools(machine, named + hidden),
    ]
    opening = f"{size(total)} is still in use" + (f", held by {holders}." if holders else ".")
    if sum(held for _, held in largest) > named:
        opening += " Memory that they share is counted for each."
    return [opening, *(text for held, text in sorted(parts, reverse=True) if held >= least)]


def _variables(
    owners: Sequence[ResultOwner], group: Group | None, least: float, *, is_host: bool
) -> Iterator[tuple[int, str]]:
    lists = list(filter(_is_a_list_within, owners))
    graphs = [owner for owner in owners if owner.keeps_graph and owner.function is None]
    if (held := sum(owner.bytes for owner in graphs)) >= least:
        names = [f"`{owner.path}`" for owner in graphs]
        sentence = f"{holds(names)} {size(held)} of activations in autograd graphs."
        yield held, with_steps(sentence, [*free_owners(graphs, least), free_magic(is_host=is_host)])
    elif lists and 2 * lists[0].bytes >= (group.bytes if group else 0):
        steps = [*free_owners(lists[:1], least), free_magic(is_host=is_host)]
        yield lists[0].bytes, with_steps("To free more:", steps)
    elif group:
        yield group.bytes, with_steps("To free more:", [delete(group, is_host=is_host)])


def _is_a_list_within(owner: ResultOwner) -> bool:
    """Whether it is an inner list, such as a model's outputs, that can be emptied on its own."""
    return owner.form in CONTAINERS and owner.path != owner.variable and not owner.function


def _pools(machine: Machine, found_bytes: int) -> Iterator[tuple[int, str]]:
    held = sum(share.alone_bytes for share in machine.shares if share.variable == FFT_PLANS)
    sentence = f"Cached cuFFT plans hold {size(held)}. To free them:"
    clear = Run("import devexplorer; devexplorer.actions.clear_fft_plan_cache()")
    yield held, with_steps(sentence, [clear, FREE])

    private = [segment for segment in machine.segments if segment.pool == "private"]
    held = sum(segment.size_bytes for segment in private)
    sentence = f"CUDA graphs hold {size(held)}. To free those that `torch.compile` created:"
    yield held, with_steps(sentence, [Run("import torch; torch.compiler.reset()"), FREE])

    for pool in machine.allocators:
        held = pool.cached_bytes - (pool.releasable_bytes or 0)
        if pool.framework == "jax":
            sentence = f"JAX has reserved {size(held)} that no array uses. To stop preallocation:"
            yield held, with_steps(sentence, grow_on_demand("jax"))
        elif pool.releasable_bytes is not None:
            held -= sum(segment.cached_bytes for segment in private if pool.has(segment))
            yield held, f"{pool.framework} can reuse {size(held)} of cache, but cannot release it."

    held = sum(pool.allocated_bytes for pool in machine.allocators) - found_bytes
    if held > _WORKSPACE_BYTES:
        yield held, f"{size(held)} is allocated, but not by any Python object that was found."


def with_steps(sentence: str, steps: Fix) -> str:
    """A sentence, followed by indented code to paste into a cell."""
    return "\n    ".join((sentence, *as_cell(steps).splitlines()))
