"""The causes that remain when nothing could have made room: the model, or the batch."""

import math

from devexplorer.analysis.memory.budget import Budget
from devexplorer.analysis.memory.causes.cause import Cause, graph_keepers
from devexplorer.analysis.memory.letting_go import (
    FREE,
    let_go,
)
from devexplorer.model.text import printable
from devexplorer.model.units import size
from devexplorer.model.variable_paths import ends_in_a_call, is_path

_NEARLY_ALL, _MARGIN = 0.97, 1.25


def model_too_large(budget: Budget) -> Cause | None:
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
        fix = fix if is_path(name) else _as_comments(fix)
    elif name and weights + 1.5 * trainable < room:
        fix = [
            "# This drops the optimizer's state for Adafactor, which keeps almost none.",
            "# Its lr is relative to each weight's size, so tune it. Make any scheduler again.",
            f"import torch; {name}.state.clear()",
            f'_groups = [{{"params": g["params"], "lr": g["lr"]}} for g in {name}.param_groups]',
            f"{name} = torch.optim.Adafactor(_groups); del _groups",
            f"{name}.zero_grad()",
        ]
        is_assignable = is_path(name) and not (ends_in_a_call(name) or step.is_optimizer_fixed)
        fix = fix if is_assignable else _as_comments(fix)
    else:
        fix = ["# Train fewer weights (freeze layers, or LoRA), or hold the model in bfloat16."]
    fix = [*fix, *let_go(graph_keepers(budget)), FREE]
    return Cause(
        "oom-model-too-large", "the model is too large to train, at any batch size", why, fix
    )


def _as_comments(lines: list[str]) -> list[str]:
    """All the lines, since they need one another."""
    adapt = "# Give the optimizer a plain name, and run these with it:"
    code = [f"#     {printable(line)}" for line in lines if line[0] != "#"]
    return [*(line for line in lines if line[0] == "#"), adapt, *code]


def too_large(budget: Budget) -> Cause:
    failure, phase = budget.failure, budget.failure.step.phase
    wanted = budget.made + budget.needed
    # What it can have on another try, less the gradients and Adam's state that are yet to come.
    room = budget.made + budget.room + budget.hidden + sum(k.bytes for k in budget.leftovers)
    if phase in ("forward", "backward") and budget.builds_graph:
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
    if room < 2 * 2**20:  # the smallest block that torch takes from the driver
        edit = "# There is next to no room for any work: delete what you no longer need."
    why = f"It needs roughly {size(wanted)}, and there is room for {size(room)}."
    if failure.step.is_evaluating and budget.builds_graph:
        edit = (
            f"# The model is in eval mode, yet keeps a graph: use torch.no_grad(). Or else:\n{edit}"
        )
    fix = [edit, *let_go(graph_keepers(budget)), FREE]
    return Cause("oom-too-large", f"{thing} is too large", why, fix)
