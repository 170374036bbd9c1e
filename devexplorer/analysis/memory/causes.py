"""The causes of an out-of-memory error, each with its fix, and the choice among them."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from devexplorer.analysis.memory.budget import Budget, is_growing
from devexplorer.analysis.memory.letting_go import (
    FREE,
    JAX_GROWTH,
    PLURALS,
    is_mostly_graphs,
    let_go,
)
from devexplorer.model.failure import Keeper
from devexplorer.model.text import printable
from devexplorer.model.units import count, size, some

# Below this share of the capacity, getting it back would only put the error off by a step.
_WORTH_NAMING = 0.01
# From this share of what was allocated, something that grows is the cause whatever else is true.
_LEAK_SHARE = 0.25
_NEARLY_ALL, _MARGIN = 0.97, 1.25
_NEW_SETTINGS_CALL = (2, 10)  # the release of torch that renamed it
# For a pool that is never given back: the package, and how to keep the pool small.
_GROWTH = {"jax": JAX_GROWTH, "tensorflow": "%env TF_FORCE_GPU_ALLOW_GROWTH=true"}
_NO_LIMIT = {
    "torch": "import torch; torch.cuda.set_per_process_memory_fraction(1.0, {ordinal})",
    "cupy": "import cupy\nwith cupy.cuda.Device({ordinal}):"
    " cupy.get_default_memory_pool().set_limit(size=0)",
}


class Cause(NamedTuple):
    """`what` completes the finding's summary, and `why` opens its evidence."""

    code: str
    what: str
    why: str
    fix: list[str]
    bytes: int = 0  # that the fix gains
    needs_restart: bool = False


class Setting(NamedTuple):
    """What a fix must know beside the failure."""

    ordinal: int
    torch_version: str | None


def find_cause(budget: Budget, setting: Setting) -> Cause:
    """What grows comes first, then the largest thing whose removal would have been enough."""
    capped = list(_capped(budget, setting))
    if leak := _growing_leak(budget, has_other_room=bool(capped)):
        return leak
    causes = [
        *_hidden(budget),
        *_old_graphs(budget),
        *_fragmented(budget, setting),
        *capped,
        *(() if budget.limit else (*_other_frameworks(budget), *_other_process(budget))),
    ]
    # Every fix ends in a release, and so has what that gains too.
    released = sum(cause.bytes for cause in causes if cause.fix == [FREE])
    least = budget.capacity * _WORTH_NAMING

    def is_enough(cause: Cause) -> bool:
        return cause.bytes >= least and budget.is_enough(
            released + cause.bytes * (cause.fix != [FREE])
        )

    if enough := list(filter(is_enough, causes)):
        return max(
            enough,
            key=lambda cause: (cause.fix == [FREE] and budget.is_enough(released), cause.bytes),
        )
    if capped and budget.failure.step.phase is None:  # nothing tells how much more it needed
        return capped[0]
    unused = next(filter(is_enough, _unused(budget)), None)
    return unused or _undecided(budget) or _model_too_large(budget) or _too_large(budget)


def _names(keepers: list[Keeper]) -> str:
    where = (f"{k.path} in {k.function}()" if k.function else k.path for k in keepers if k.bytes)
    return some(list(where), 3)


def _graph_keepers(budget: Budget) -> list[Keeper]:
    """Those that would keep graphs through another try."""
    keepers = [keeper for keeper in budget.failure.keepers if keeper.keeps_graph]
    return keepers if sum(k.bytes for k in keepers) >= budget.capacity * _WORTH_NAMING else []


def _growing_leak(budget: Budget, *, has_other_room: bool) -> Cause | None:
    failure = budget.failure
    # Results may be meant to stay on the GPU, so what else took the room comes first.
    is_crowded = has_other_room or (failure.others_bytes or 0) > budget.allocated
    growing = [
        keeper
        for keeper in failure.keepers
        if is_growing(keeper, in_backward=failure.step.phase == "backward")
        and (keeper.keeps_graph or not is_crowded)
    ]
    held = sum(keeper.bytes for keeper in growing)
    is_enough = held >= budget.capacity * _WORTH_NAMING and budget.is_enough(held)
    if not held or not (is_enough or held >= budget.allocated * _LEAK_SHARE):
        return None
    first = growing[0]
    if is_mostly_graphs(first):
        kind = "graphs"
        why = (
            f"{first.path} has {count(max(first.passes, 1), 'forward pass', 'forward passes')} in"
            " it, each with all the activations that its backward pass would need."
        )
        edit = [
            f"# In the loop, give {first.path} a value without its graph: .detach() or .item().",
            "# If the loop does not train, put it under torch.no_grad() instead.",
        ]
    else:
        kind, why = "results", f"{first.path} grows with each pass of the loop."
        call = ".detach().cpu()" if first.framework == "torch" else "a copy on the host"
        edit = [f"# In the loop, keep the results for {first.path} off the GPU: {call}."]
    others = [keeper for keeper in _graph_keepers(budget) if keeper not in growing]
    verb = "keeps" if len(growing) == 1 else "keep"
    what = f"{_names(growing)} {verb} {size(held)} of {kind}"
    return Cause("oom-leak", what, why, [*edit, *let_go([*growing, *others]), FREE], held)


def _old_graphs(budget: Budget) -> Iterator[Cause]:
    if not (keepers := [keeper for keeper in budget.leftovers if keeper.bytes]):
        return
    held, verb = sum(k.bytes for k in keepers), "keeps" if len(keepers) == 1 else "keep"
    edit = [
        f"# In a loop, also delete {keeper.variable} before the next forward pass."
        for keeper in keepers[:1]
        if keeper.use == "stale"
    ]
    yield Cause(
        "oom-leak",
        f"{_names(keepers)} {verb} {size(held)} of an earlier graph",
        "That graph's activations stay until its backward pass has run, or nothing refers to it.",
        [*edit, *let_go(_graph_keepers(budget)), FREE],
        held,
    )


def _unused(budget: Budget) -> Iterator[Cause]:
    if group := budget.failure.unused:
        names, is_one = ", ".join(group.variables), len(group.variables) == 1
        yield Cause(
            "oom-leak",
            f"{names} {'holds' if is_one else 'hold'} {size(group.bytes)} that this code does not"
            " use",
            f"Most of that is {PLURALS[group.role]}.",
            [f"# If you are done with {'it' if is_one else 'them'}:", f"del {names}", FREE],
            group.bytes,
        )


def _hidden(budget: Budget) -> Iterator[Cause]:
    yield Cause(
        "oom-hidden",
        f"old outputs and tracebacks hold {size(budget.hidden)}",
        "The notebook keeps what a cell showed, and the variables of a call that failed.",
        [FREE],
        budget.hidden,
    )


def _fragmented(budget: Budget, setting: Setting) -> Iterator[Cause]:
    cached, pool = budget.fragments, budget.own_pool
    pins = [pin for pin in budget.failure.pins if pin.cached_bytes >= cached * _WORTH_NAMING]
    why = "Only a whole segment can go back to the driver."
    expand, back = [], []
    if pool is None or not pool.expandable:
        release = tuple(map(int, re.findall(r"\d+", setting.torch_version or "")[:2]))
        is_new = release >= _NEW_SETTINGS_CALL
        call = (
            "_C._accelerator_setAllocatorSettings"
            if is_new
            else "cuda.memory._set_allocator_settings"
        )
        expand = [f'torch.{call}("expandable_segments:True")']
    move = ["import torch"]
    if pins:
        names = some([pin.expression.lstrip("*") for pin in pins], 3)
        why += f" {names} ({size(sum(pin.bytes for pin in pins))}) pin the segments that have it."
        items, device = ", ".join(pin.expression for pin in pins), f"cuda:{setting.ordinal}"
        move += [
            f'_pins = [t for t in [{items}] if str(t.device) == "{device}"]',
            "for _pin in _pins: _pin.data = _pin.data.cpu()",
        ]
        back = [f'for _pin in _pins: _pin.data = _pin.data.to("{device}")', "del _pin, _pins"]
    yield Cause(
        "oom-fragmented",
        f"{size(cached)} is cached, but in pieces too small for the request",
        why,
        [*let_go(_graph_keepers(budget)), *move, FREE, *expand, *back],
        cached,
    )


def _capped(budget: Budget, setting: Setting) -> Iterator[Cause]:
    limit, framework = budget.limit, budget.failure.figures.framework or ""
    if limit is None:
        return
    beyond = budget.allocated + budget.free + budget.fragments - budget.capacity
    if framework == "jax" and budget.own_pool:
        beyond = budget.own_pool.reserved_bytes + budget.free - limit
    if beyond < budget.failure.total_bytes * _WORTH_NAMING or budget.room + beyond < budget.request:
        return
    if is_jax := framework == "jax":
        share = math.floor(100 * (limit + beyond) / budget.failure.total_bytes) / 100 - 0.02
        fix = [
            "# Restart, and run this before importing jax:",
            f"%env XLA_PYTHON_CLIENT_MEM_FRACTION={share:.2f}",
        ]
    else:
        fix = [
            _NO_LIMIT.get(framework, "# Raise that limit.").format(ordinal=setting.ordinal),
            FREE,
        ]
    what = f"{framework} reached its limit of {size(limit)}, and the card has room"
    why = f"Without the limit it could have {size(beyond)} more."
    yield Cause("oom-capped", what, why, fix, beyond, is_jax)


def _other_frameworks(budget: Budget) -> Iterator[Cause]:
    for pool in (pool for pool in budget.failure.pools if pool is not budget.own_pool):
        name = pool.framework
        # TensorFlow does not tell the size of its pool.
        held = budget.unattributed if name == "tensorflow" else pool.cached_bytes
        fix = [FREE]
        if name in _GROWTH:
            fix = [f"# Restart, and run this before importing {name}:", _GROWTH[name]]
        elif pool.releasable_bytes is not None:
            held = pool.releasable_bytes
        what = f"{name}'s pool has {size(held)} that it does not use"
        why = "Each framework keeps a pool of its own, which the others cannot draw on."
        yield Cause("oom-other-framework", what, why, fix, held, name in _GROWTH)


def _other_process(budget: Budget) -> Iterator[Cause]:
    other = budget.failure.neighbour
    if other is None or budget.failure.others_bytes is None:  # it may be this kernel itself
        return
    name = f"{other.notebook} (PID {other.pid})" if other.notebook else f"PID {other.pid}"
    if not other.is_own_user:
        fix = [f"# Ask {printable(other.user or 'its owner')} to free it, or use another GPU."]
    elif other.notebook:
        notebook = printable(other.notebook)
        fix = [f"# Run %gpu free in {notebook}, or shut its kernel down if you are done with it."]
    else:
        fix = [f"# If you are done with it, end it: !kill {other.pid}"]
    why = "With that memory, the whole step would probably have fitted."
    what = f"another process, {name}, holds {size(other.bytes)}"
    yield Cause("oom-other-process", what, why, [*fix, FREE], other.bytes)


def _undecided(budget: Budget) -> Cause | None:
    """A finding for when the facts are too few, or else None."""
    failure = budget.failure
    unknown = 0 if budget.limit else budget.unattributed
    if failure.arrays is None:
        why = "The kernel has too many objects for a quick search of the holders."
    elif unknown and budget.is_enough(unknown):
        why = f"{size(unknown)} is in use that no known allocator or listed process accounts for."
    elif not budget.request:
        why = "The error does not say how much was asked for."
    elif failure.step.phase is None and budget.room >= budget.needed:
        why = "The request would fit now, so what filled the card has gone again."
    else:
        return None
    fix = [
        "# See who holds the memory, then run the cell again under %%gpu --memory.",
        "%gpu who",
        FREE,
    ]
    return Cause("out-of-memory", "the cause is not certain", why, fix)


def _model_too_large(budget: Budget) -> Cause | None:
    step, roles, room = budget.failure.step, budget.roles, budget.capacity + budget.hidden
    weights, trainable = roles["parameter"] + roles["buffer"], budget.failure.trainable_bytes
    if step.phase == "loading":
        whole = f", of about {size(budget.made / step.share_done)}" if step.share_done else ""
        why = f"{size(budget.made)} of its weights had arrived{whole}."
        fix = ["# Load it in half the bytes (bfloat16), quantized, or over several GPUs.", FREE]
        return Cause("oom-model-too-large", "the model's weights do not fit", why, fix)
    # The optimizer's step comes after the activations are gone.
    is_batch_free = (
        step.phase == "optimizer step" and roles["activation"] < budget.needed - budget.room
    )
    if not is_batch_free and (step.phase is None or budget.fixed < room * _NEARLY_ALL):
        return None
    why = (
        f"Whatever the batch, the weights, gradients and optimizer state need {size(budget.fixed)}"
    )
    why += f" of the {size(room)} that there is, and the optimizer's step needs more for a moment."
    name = step.optimizer
    if name and step.share_done and budget.fixed + 4 * budget.request < room * _NEARLY_ALL:
        fix = [
            "# This has the optimizer update one weight at a time.",
            f'for _group in {name}.param_groups: _group["foreach"] = False',
            "del _group",
            f"{name}.zero_grad()",
        ]
    elif name and weights + 1.5 * trainable < room:
        fix = [
            "# Adafactor keeps almost no state. Choose its lr, and make any scheduler again.",
            "import torch",
            f'{name} = torch.optim.Adafactor(p for g in {name}.param_groups for p in g["params"])',
            f"{name}.zero_grad()",
        ]
    else:
        fix = ["# Train fewer weights (freeze layers, or LoRA), or hold the model in bfloat16."]
    fix = [*fix, *let_go(_graph_keepers(budget)), FREE]
    return Cause(
        "oom-model-too-large", "the model is too large to train, at any batch size", why, fix
    )


def _too_large(budget: Budget) -> Cause:
    failure, phase = budget.failure, budget.failure.step.phase
    wanted = budget.made + budget.needed
    # What it can have on another try, less the gradients and Adam's state that are yet to come.
    room = budget.made + budget.room + budget.hidden + sum(k.bytes for k in budget.leftovers)
    if phase in ("forward", "backward") and budget.roles["activation"]:
        to_come = budget.missing_gradients + (
            0 if budget.roles["optimizer state"] else 2 * failure.trainable_bytes
        )
        room = max(room - to_come, room // 4)
    divisor = max(math.ceil(_MARGIN * wanted / max(room, 1)), 2)
    thing = {"generation": "the KV cache", None: "the work"}.get(phase, "the batch")
    if phase == "generation" and budget.roles["kv cache"] * 2 < budget.made:
        thing = "the batch"
    edit = {
        "generation": f"# Divide the batch size, or the number of tokens, by {divisor}.",
        None: f"# Divide the batch, or the arrays' size, by {divisor}.",
    }.get(
        phase,
        f"# Divide the batch size by {divisor}. dx.max_batch(step) finds the largest that fits.",
    )
    why = f"It needs roughly {size(wanted)}, and there is room for {size(room)}."
    fix = [edit, *let_go(_graph_keepers(budget)), FREE]
    return Cause("oom-too-large", f"{thing} is too large", why, fix)
