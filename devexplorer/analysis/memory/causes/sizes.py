"""The causes that remain when nothing could have made room: the model, or the batch."""

import math

from devexplorer.analysis.memory.budget import Budget
from devexplorer.analysis.memory.causes.cause import Cause, clean_up
from devexplorer.analysis.memory.letting_go import delete
from devexplorer.analysis.steps import Edit, Fix, Note
from devexplorer.model.failure import Step
from devexplorer.model.training import CHECKPOINTING_METHOD, edit_for
from devexplorer.model.units import count, size

_NEARLY_ALL, _MARGIN = 0.97, 1.25
_SMALLEST_BLOCK = 2 * 2**20  # that torch takes from the driver
_LARGE_SHARE = 0.1  # of the capacity


def model_too_large(budget: Budget) -> Cause | None:
    step, roles = budget.failure.step, budget.roles
    if step.phase == "loading":
        whole = f", of about {size(budget.made / step.share_done)}" if step.share_done else ""
        why = f"{size(budget.made)} of its weights had arrived{whole}."
        edit = Edit("Load it in half the bytes (bfloat16), quantized, or over several GPUs.")
        # A model that was being built goes with its error, and one that was being moved is whole.
        fix = [edit, *_other_room(budget, is_recovered=step.share_done is not None)]
        return Cause("oom-model-too-large", "the model's weights do not fit", why, fix)
    room = budget.capacity - budget.spare
    # The optimizer's step comes after the activations are gone.
    is_batch_free = step.phase == "optimizer" and roles["activation"] < budget.needed - budget.room
    if not is_batch_free and (step.phase is None or budget.fixed < room * _NEARLY_ALL):
        return None
    why = (
        f"Whatever the batch, the weights, gradients and optimizer state need {size(budget.fixed)}"
        f" of the {size(room)} that there is, and the optimizer's step needs more for a moment."
    )
    fix = [_leaner_training(budget, room), *_other_room(budget)]
    return Cause(
        "oom-model-too-large", "the model is too large to train, at any batch size", why, fix
    )


def _leaner_training(budget: Budget, room: int) -> Edit:
    step, trainable = budget.failure.step, budget.failure.trainable_bytes
    weights = budget.roles["parameter"] + budget.roles["buffer"]
    is_stepping = step.phase == "optimizer"
    fits_without_the_copy = budget.fixed + 4 * budget.request < room * _NEARLY_ALL
    if is_stepping and step.has_foreach and step.share_done and fits_without_the_copy:
        return _without_foreach(step)
    # Until its first step has come far enough, the size of its state is unknown.
    is_lean = bool(step.share_done or not is_stepping) and budget.fixed < weights + 1.25 * trainable
    if not is_lean and weights + 1.5 * trainable < room:
        return Edit(
            "Use an optimizer that keeps almost no state, and tune its learning rate again:",
            edit_for("lean optimizer", step.trainer).format(model=step.model or "model"),
        )
    return Edit("Train fewer weights (freeze layers, or use LoRA), or hold the model in bfloat16.")


def _without_foreach(step: Step) -> Edit:
    """It stays the user's optimizer, with its own arguments."""
    if step.optimizer_type == "AdamW" and (code := edit_for("fused AdamW", step.trainer)):
        return Edit("Use the fused AdamW, which makes no copy of the weights:", code)
    text = "Have the optimizer update one weight at a time, with no copy of them all."
    if step.trainer or step.has_partial_state or not step.optimizer:
        return Edit(f"{text} Add this to its arguments:", "foreach=False")
    return Edit(text, f'for group in {step.optimizer}.param_groups: group["foreach"] = False')


def _other_room(budget: Budget, *, is_recovered: bool = True) -> Fix:
    """The release, and then whatever large thing the user may choose to give up."""
    large = budget.capacity * _LARGE_SHARE
    groups = [g for g in budget.failure.groups if g.bytes > large and g.role != "activation"]
    steps = [*clean_up(budget), *(delete(group) for group in groups[:1] if not group.function)]
    if is_recovered and budget.recovered > large:
        steps.append(
            Note(
                f"%gpu free keeps the failed call's model ({size(budget.recovered)}) under a new"
                " variable. If you do not need it, delete that variable before you try again."
            )
        )
    return steps


def need_and_room(budget: Budget) -> tuple[int, int]:
    """What the whole step needs, and what it can have on another try."""
    room = budget.made + budget.room + budget.hidden + sum(k.bytes for k in budget.leftovers)
    to_come = budget.recovered
    if budget.failure.step.phase in ("forward", "backward") and budget.builds_graph:
        adam = 0 if budget.roles["optimizer state"] else 2 * budget.failure.trainable_bytes
        to_come += budget.missing_gradients + adam
    return budget.made + budget.needed, max(room - to_come, room // 4)


def _batch_size(step: Step) -> int | None:
    trainer = step.trainer
    setting = trainer and (trainer.eval_batch_size if trainer.is_evaluating else trainer.batch_size)
    return setting or step.batch_size


def too_large(budget: Budget) -> Cause:
    step, (wanted, room) = budget.failure.step, need_and_room(budget)
    thing = "the work" if step.phase is None and not step.trainer else "the batch"
    if step.phase == "generation" and budget.roles["kv cache"] * 2 >= budget.made:
        thing = "the KV cache"
    elif step.phase and _batch_size(step) == 1 == step.sequences_per_prompt:
        thing = "even a batch of 1"
    edits: Fix = smaller_step(budget)
    if room < _SMALLEST_BLOCK:
        edits = [Edit("There is next to no room for any work: delete what you no longer need.")]
    if step.phase == "forward" and step.is_evaluating and budget.builds_graph:
        text = "The model is in eval mode, yet keeps a graph. If you do not train it, run it under:"
        edits = [Edit(text, "with torch.no_grad():"), Note("Otherwise:"), *edits]
    why = f"It needs roughly {size(wanted)}, and there is room for {size(room)}."
    return Cause("oom-too-large", f"{thing} is too large", why, [*edits, *_other_room(budget)])


def smaller_step(budget: Budget) -> list[Edit]:
    """The edits that make the failed step fit, in the terms of the library that ran it."""
    step, (wanted, room) = budget.failure.step, need_and_room(budget)
    divisor, batch = max(math.ceil(_MARGIN * wanted / max(room, 1)), 2), _batch_size(step)
    if step.phase is None and not step.trainer:
        return [Edit(f"Divide the batch, or the arrays' size, by {divisor}.")]
    if batch == 1:
        return _smaller_sample(budget, divisor)
    if batch is None or divisor <= batch:
        return [_smaller_batch(step, batch, divisor)]
    then = Edit("That may not be enough. If it fails again:")
    return [
        _smaller_batch(step, batch, batch),
        then,
        *_smaller_sample(budget, -(-divisor // batch)),
    ]


def _smaller_batch(step: Step, batch: int | None, divisor: int) -> Edit:
    trainer = step.trainer
    if batch and trainer and trainer.is_evaluating:
        text = f"Divide the evaluation's batch size by {divisor}. It is {batch:,} now:"
        return Edit(text, edit_for("evaluation batch", trainer).format(batch=batch // divisor))
    if batch and trainer:
        # Accumulation makes up for it exactly, if a divisor that is not much larger allows that.
        divisor = next((n for n in range(divisor, 2 * divisor) if batch % n == 0), divisor)
        steps = round(batch / (batch // divisor)) * (trainer.accumulation_steps or 1)
        return Edit(
            f"Divide the batch size by {divisor}, and accumulate gradients to make up for it. It"
            f" is {batch:,} now:",
            edit_for("batch", trainer).format(batch=batch // divisor, steps=steps),
        )
    if step.phase == "generation":
        most = (
            f": give it at most {count(batch // divisor, 'prompt')} at a time, not {batch:,}"
            if batch
            else ""
        )
        return Edit(f"Divide the prompts of each generate() call by {divisor}{most}.")
    return Edit(
        f"Divide the batch size by {divisor}. dx.max_batch(step) finds the largest that fits."
    )


def _smaller_sample(budget: Budget, divisor: int) -> list[Edit]:
    step = budget.failure.step
    if step.sequences_per_prompt > 1:
        most = max(step.sequences_per_prompt // divisor, 1)
        return [Edit(f"Lower num_beams and num_return_sequences to at most {most:,}.")]
    if step.phase == "generation":
        return [Edit(f"Make the prompt and max_new_tokens together {divisor} times shorter.")]
    shorter = f"make each input {divisor} times smaller: fewer tokens, or fewer pixels."
    is_training = budget.builds_graph or step.phase == "backward"
    # Recomputing a layer needs its largest tensor again, with a gradient beside it.
    if step.is_checkpointing or not is_training or 2 * budget.request > need_and_room(budget)[1]:
        return [Edit(shorter.capitalize())]
    code = edit_for("checkpointing", step.trainer)
    if step.checkpointable and code == edit_for("checkpointing", None):
        code = f"{step.checkpointable}.{CHECKPOINTING_METHOD}()"
        code += (
            f"\n{step.checkpointable}.train();  # it works only in training mode"
            * step.is_evaluating
        )
    text = "Turn on gradient checkpointing, which recomputes activations in the backward pass:"
    return [Edit(text, code), Edit(f"Or {shorter}")]
