"""What a release leaves behind, who holds it, and what to type next."""

from collections.abc import Iterator, Sequence

from devexplorer.analysis.memory.letting_go import delete, free_magic, holds, let_go
from devexplorer.analysis.memory.pools import grow_on_demand
from devexplorer.analysis.steps import FREE, Fix, Run, as_cell
from devexplorer.model.failure import CONTAINERS, Group, Keeper
from devexplorer.model.identity import HOST
from devexplorer.model.memory import FFT_PLANS
from devexplorer.model.records import Machine
from devexplorer.model.units import size

# A part is worth a line from this size, and this share of all that remains.
_LEAST_BYTES, _LEAST_SHARE = 2**20, 0.05
_WORKSPACE_BYTES = 256 * 2**20
_MOST_NAMED = 3


def what_remains(
    machine: Machine, keepers: Sequence[Keeper], group: Group | None, *, may_delete: bool
) -> list[str]:
    """A sentence for all that stays, then one for each large part with its next step.

    Only if `may_delete` does it suggest deleting variables that keep no graph.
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
    holders = ", ".join(f"{name} ({size(held)})" for name, held in largest)
    holders += ", which overlap" * (sum(held for _, held in largest) > named)
    parts = [
        *_variables(keepers, group if may_delete else None, least, is_host=is_host),
        *_pools(machine, named + hidden),
    ]
    opening = f"{size(total)} remains" + (f", held by {holders}." if holders else ".")
    return [opening, *(text for held, text in sorted(parts, reverse=True) if held >= least)]


def _variables(
    keepers: Sequence[Keeper], group: Group | None, least: float, *, is_host: bool
) -> Iterator[tuple[int, str]]:
    lists = list(filter(_is_a_list_within, keepers))
    graphs = [keeper for keeper in keepers if keeper.keeps_graph and keeper.function is None]
    if (held := sum(keeper.bytes for keeper in graphs)) >= least:
        names = [f"`{keeper.path}`" for keeper in graphs]
        sentence = f"{holds(names)} {size(held)} of activations, for a backward pass."
        yield held, with_steps(sentence, [*let_go(graphs, least), free_magic(is_host=is_host)])
    elif lists and 2 * lists[0].bytes >= (group.bytes if group else 0):
        steps = [*let_go(lists[:1], least), free_magic(is_host=is_host)]
        yield lists[0].bytes, with_steps("To free more:", steps)
    elif group:
        yield group.bytes, with_steps("To free more:", [delete(group, is_host=is_host)])


def _is_a_list_within(keeper: Keeper) -> bool:
    """Such as a model's list of outputs, which can be emptied without deleting the model."""
    return keeper.form in CONTAINERS and keeper.path != keeper.variable and not keeper.function


def _pools(machine: Machine, found_bytes: int) -> Iterator[tuple[int, str]]:
    held = sum(share.alone_bytes for share in machine.shares if share.variable == FFT_PLANS)
    sentence = f"cuFFT's plans hold {size(held)}. Next:"
    clear = Run("import devexplorer; devexplorer.actions.clear_fft_plan_cache()")
    yield held, with_steps(sentence, [clear, FREE])

    private = [segment for segment in machine.segments if segment.pool == "private"]
    held = sum(segment.size_bytes for segment in private)
    sentence = f"CUDA graphs keep {size(held)} in pools of their own. For those of torch.compile:"
    yield held, with_steps(sentence, [Run("import torch; torch.compiler.reset()"), FREE])

    for pool in machine.allocators:
        held = pool.cached_bytes - (pool.releasable_bytes or 0)
        if pool.framework == "jax":
            sentence = (
                f"JAX's pool has {size(held)} that no array uses, and never gives it back. To"
                " share the GPU:"
            )
            yield held, with_steps(sentence, grow_on_demand("jax"))
        elif pool.releasable_bytes is not None:
            key = (pool.device, pool.framework)
            held -= sum(s.cached_bytes for s in private if (s.device, s.framework) == key)
            yield held, f"{pool.framework} keeps {size(held)} of cache for its own later use."

    held = sum(pool.allocated_bytes for pool in machine.allocators) - found_bytes
    if held > _WORKSPACE_BYTES:
        yield held, f"{size(held)} is allocated, but no Python object was found to hold it."


def with_steps(sentence: str, steps: Fix) -> str:
    """A sentence, with a cell to paste under it."""
    return "\n    ".join((sentence, *as_cell(steps).splitlines()))
