"""Causes in which freeing memory would not help: the model or the batch is too large."""

import math

from devexplorer.analysis.memory.budget import Budget
from devexplorer.analysis.memory.causes.cause import Cause, clean_up
from devexplorer.analysis.memory.freeing import delete
from devexplorer.analysis.steps import Edit, Fix, Note
from devexplorer.model.failure import Step
from devexplorer.model.training import CHECKPOINTING_METHOD, edit_for
from devexplorer.model.units import count, size

_NEARLY_ALL, _MARGIN = 0.97, 1.25
_SMALLEST_BLOCK = 2 * 2**20  # that PyTorch requests from the driver
_LARGE_SHARE = 0.1  # of the capacity


def model_too_large(budget: Budget) -> Cause | None:
    step, roles = budget.failure.step, budget.roles
    if step.phase == "loading":
        loaded = size(budget.step_bytes)
        whole = f" of about {size(budget.step_bytes / step.share_done)}" if step.share_done else ""
        why = f"The GPU filled up after {loaded}{whole} of weights had been loaded."
        edit = Edit("Load the model in bfloat16, quantize it, or split it across several GPUs.")
        # A half-built model is freed with its error, but a half-moved model is still complete.
        fix = [edit, *_other_savings(budget, is_recovered=step.share_done is not None)]
        return Cause("oom-model-too-large", "the model's weights do not fit", why, fix)
    available = budget.capacity - budget.spare
    # The optimizer step runs after the activations have been freed.
    shortfall = budget.needed - budget.available
    is_batch_free = step.phase == "optimizer" and roles["activation"] < shortfall
    if not is_batch_free and (step.phase is None or budget.fixed < available * _NEARLY_ALL):
        return None
    why = (
        f"The weights, gradients and optimizer state need {size(budget.fixed)}, and the optimizer"
        f" step needs temporary memory on top of that. Only {size(available)} is available."
    )
    fix = [_leaner_training(budget, available), *_other_savings(budget)]
    what = "the model and its optimizer do not fit, whatever the batch size"
    if _fits_without_foreach(budget, available):
        what = "the optimizer's temporary copy of the weights does not fit"
    return Cause("oom-model-too-large", what, why, fix)


def _fits_without_foreach(budget: Budget, available: int) -> bool:
    step = budget.failure.step
    is_copying = step.phase == "optimizer" and step.has_foreach and bool(step.share_done)
    return is_copying and budget.fixed + 4 * budget.request < available * _NEARLY_ALL


def _leaner_training(budget: Budget, available: int) -> Edit:
    step, trainable = budget.failure.step, budget.failure.trainable_bytes
    weights = budget.roles["parameter"] + budget.roles["buffer"]
    is_stepping = step.phase == "optimizer"
    if _fits_without_foreach(budget, available):
        return _without_foreach(step)
    # The size of the optimizer's state is unknown until its first step has created some.
    is_lean = bool(step.share_done or not is_stepping) and budget.fixed < weights + 1.25 * trainable
    if not is_lean and weights + 1.5 * trainable < available:
        return Edit(
            "Switch to Adafactor, which needs almost no state, and tune the learning rate again:",
            edit_for("lean optimizer", step.trainer).format(model=step.model or "model"),
        )
    return Edit("Train fewer weights (freeze layers, or use LoRA), or use bfloat16 weights.")


def _without_foreach(step: Step) -> Edit:
    """Avoid the copy that `foreach` makes, but keep the user's optimizer and its arguments."""
    if step.optimizer_type == "AdamW" and (code := edit_for("fused AdamW", step.trainer)):
        return Edit("Use the fused AdamW, which needs no temporary copy of the weights:", code)
    text = "Update one weight at a time, so that the optimizer needs no copy of all the weights."
    if step.trainer or step.has_partial_state or not step.optimizer:
        return Edit(f"{text} Pass this to the optimizer:", "foreach=False")
    return Edit(text, f'for group in {step.optimizer}.param_groups: group["foreach"] = False')


def _other_savings(budget: Budget, *, is_recovered: bool = True) -> Fix:
    """The clean-up steps, then anything large that the user may choose to delete."""
    large = budget.capacity * _LARGE_SHARE
    groups = [g for g in budget.failure.groups if g.bytes > large and g.role != "activation"]
    steps = [*clean_up(budget), *(delete(group) for group in groups[:1] if not group.function)]
    if is_recovered and budget.recovered > large:
        text = f"`%gpu free` saves the failed call's model ({size(budget.recovered)}) in a new"
        steps.append(Note(f"{text} variable. If you do not need it, delete it before you retry."))
    return steps


def needed_and_available(budget: Budget) -> tuple[int, int]:
    """How much memory the whole step needs, and how much it can get on another try."""
    available = budget.step_bytes + budget.available + budget.hidden + budget.old_graph_bytes
    to_come = budget.recovered
    if budget.failure.step.phase in ("forward", "backward") and budget.builds_graph:
        adam = 0 if budget.roles["optimizer state"] else 2 * budget.failure.trainable_bytes
        to_come += budget.missing_gradients + adam
    return budget.step_bytes + budget.needed, max(available - to_come, available // 4)


def _batch_size(step: Step) -> int | None:
    trainer = step.trainer
    setting = trainer and (trainer.eval_batch_size if trainer.is_evaluating else trainer.batch_size)
    return setting or step.batch_size


def too_large(budget: Budget) -> Cause:
    step, (needed, available) = budget.failure.step, needed_and_available(budget)
    thing = "the workload" if step.phase is None and not step.trainer else "the batch"
    if step.phase == "generation" and budget.roles["kv cache"] * 2 >= budget.step_bytes:
        thing = "the KV cache"
    elif step.phase and _batch_size(step) == 1 == step.sequences_per_prompt:
        thing = "even a batch of 1"
    edits: Fix = smaller_step(budget)
    if available < _SMALLEST_BLOCK:
        edits = [Edit("Almost no GPU memory is free. Delete the variables you no longer need.")]
    if step.phase == "forward" and step.is_evaluating and budget.builds_graph:
        text = "Eval mode does not turn off autograd. If you are not training, run the model under:"
        edits = [Edit(text, "with torch.no_grad():"), Note("Otherwise:"), *edits]
    why = f"This step needs about {size(needed)}, but only {size(available)} is available for it."
    return Cause("oom-too-large", f"{thing} is too large", why, [*edits, *_other_savings(budget)])


def smaller_step(budget: Budget) -> list[Edit]:
    """The edits that make the failed step fit, in the terms of the library that ran it."""
    step, (needed, available) = budget.failure.step, needed_and_available(budget)
    divisor, batch = max(math.ceil(_MARGIN * needed / max(available, 1)), 2), _batch_size(step)
    if step.phase is None and not step.trainer:
        return [Edit(f"Divide the batch size, or the size of the arrays, by {divisor}.")]
    if batch == 1:
        return _smaller_sample(budget, divisor)
    if batch is None or divisor <= batch:
        return [_smaller_batch(step, batch, divisor)]
    then = Edit("That may not be enough. If the error comes back:")
    per_sample = _smaller_sample(budget, math.ceil(divisor / batch))
    return [_smaller_batch(step, batch, batch), then, *per_sample]


def _smaller_batch(step: Step, batch: int | None, divisor: int) -> Edit:
    trainer = step.trainer
    if batch and trainer and trainer.is_evaluating:
        text = f"Lower the evaluation batch size from {batch:,} to {batch // divisor:,}:"
        return Edit(text, edit_for("evaluation batch", trainer).format(batch=batch // divisor))
    if batch and trainer:
        # Prefer a slightly larger divisor of the batch, so the effective batch size stays the same.
        divisor = next((n for n in range(divisor, 2 * divisor) if batch % n == 0), divisor)
        steps = round(batch / (batch // divisor)) * (trainer.accumulation_steps or 1)
        smaller = batch // divisor
        text = f"Lower the batch size from {batch:,} to {smaller:,}, and use gradient accumulation:"
        return Edit(text, edit_for("batch", trainer).format(batch=smaller, steps=steps))
    text = f"Divide the batch size by {divisor}."
    if step.phase != "generation":
        return Edit(f"{text} `dx.max_batch(step)` finds the largest batch that fits.")
    most = f"at most {count(batch // divisor, 'prompt')}" if batch else "fewer prompts"
    return Edit(f"{text} Pass {most} to each `generate()` call.")


def _smaller_sample(budget: Budget, divisor: int) -> list[Edit]:
    step = budget.failure.step
    if step.sequences_per_prompt > 1:
        most = max(step.sequences_per_prompt // divisor, 1)
        return [Edit(f"Lower `num_beams` and `num_return_sequences` to at most {most:,}.")]
    if step.phase == "generation":
        return [Edit(f"Divide the total length (prompt plus `max_new_tokens`) by {divisor}.")]
    shorter = f"make each input {divisor} times smaller, with fewer tokens or pixels."
    is_training = budget.builds_graph or step.phase == "backward"
    # Recomputing a layer needs its largest tensor again, and that tensor's gradient.
    if (
        step.is_checkpointing
        or not is_training
        or 2 * budget.request > needed_and_available(budget)[1]
    ):
        return [Edit(shorter.capitalize())]
    code = edit_for("checkpointing", step.trainer)
    if step.checkpointable and code == edit_for("checkpointing", None):
        code = f"{step.checkpointable}.{CHECKPOINTING_METHOD}()"
        if step.is_evaluating:
            code += f"\n{step.checkpointable}.train();  # checkpointing needs training mode"
    text = "Turn on gradient checkpointing, which recomputes activations in the backward pass:"
    return [Edit(text, code), Edit(f"Or {shorter}")]
