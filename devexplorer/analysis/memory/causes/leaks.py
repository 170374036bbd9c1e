"""Causes in which a variable, a trainer, or an old output or traceback holds the memory."""

from collections.abc import Iterator

from devexplorer.analysis.memory.budget import Budget
from devexplorer.analysis.memory.causes.cause import Cause, clean_up
from devexplorer.analysis.memory.causes.sizes import needed_and_available, smaller_step
from devexplorer.analysis.memory.freeing import delete, holds, mostly
from devexplorer.analysis.steps import FREE, Edit, FixStep, Note
from devexplorer.model.failure import Group, ResultOwner
from devexplorer.model.memory import MODEL_ROLES
from devexplorer.model.training import edit_for
from devexplorer.model.units import count, size

# An owner that grows to this share of the allocated memory is the cause, whatever else is true.
_LEAK_SHARE = 0.25
_MOST_SHRINKING = 32  # don't offer to shrink the step by more than this factor
_NO_GRAD = Edit("If the loop does not train the model, run it under `torch.no_grad()` instead.")
_WHY_HIDDEN = "Jupyter keeps the result of each cell, and the local variables of a failed call."


def _name(path: str, function: str | None) -> str:
    return f"`{path}` in `{function}()`" if function else f"`{path}`"


def _who_holds(owners: list[ResultOwner]) -> str:
    names = (_name(owner.path, owner.function) for owner in owners if owner.bytes)
    return holds(list(dict.fromkeys(names)))  # several tasks may run the same function


def growing_leak(budget: Budget, *, is_capped: bool) -> Cause | None:
    # Results may be meant to stay on the GPU, so blame a limit or another process first.
    is_crowded = is_capped or (budget.failure.others_bytes or 0) > budget.allocated
    growing = list(filter(budget.is_growing, budget.failure.result_owners))
    growing = [owner for owner in growing if owner.keeps_graph or not is_crowded]
    growing = [owner for owner in growing if owner.bytes >= growing[0].bytes / 100]
    held = sum(owner.bytes for owner in growing)
    is_enough = held >= budget.min_gain and budget.is_enough(held)
    if not held or not (is_enough or held >= budget.allocated * _LEAK_SHARE):
        return None
    first, name = growing[0], f"`{growing[0].path}`"
    if first.keeps_graph and 2 * first.graph_bytes >= first.bytes:
        what = f"the autograd graphs of {count(max(first.iterations, 1), 'iteration')}"
        why = "A tensor that requires grad keeps its graph alive, with all the saved activations."
        edits = [
            Edit(
                f"In the loop, call `.item()` or `.detach()` on each value that goes into {name}."
            ),
            Edit("If you need gradients, call `backward()` on each value before you detach it."),
            _NO_GRAD,
        ]
    else:
        what, why = "results from earlier iterations", f"{name} grows with each iteration."
        edits = [_keep_less(first)]
    what = f"{_who_holds(growing)} {what} ({size(held)})"
    return Cause("oom-leak", what, why, [*edits, *clean_up(budget, *growing)], held)


def _keep_less(owner: ResultOwner) -> Edit:
    if owner.form == "cache":
        return Edit(f"Make `{owner.path}` cache fewer results:", "@functools.lru_cache(maxsize=1)")
    return Edit(
        f"Store less in `{owner.path}`. Keep only the part of each result that you need, such as a"
        " metric or the predicted classes, and move it to the CPU or to disk. The full results"
        f" would need more than {size(owner.bytes)} of CPU RAM."
    )


def gathered_logits(budget: Budget) -> Cause | None:
    """The earlier batches fit, so a smaller batch would fail at the same sample."""
    trainer = budget.failure.step.trainer
    if trainer is None or trainer.gathered_bytes < budget.min_gain:
        return None
    held, edits = size(trainer.gathered_bytes), list[FixStep]()
    if not trainer.logits_reducer:
        text = "Keep only the predicted IDs, if `compute_metrics` does not need the full logits:"
        edits.append(Edit(text, edit_for("reduce logits", trainer)))
    if trainer.eval_accumulation_steps != 1:
        verb = "Or move" if edits else "Move"
        text = f"{verb} the logits to the CPU after each batch. This needs over {held} of CPU RAM:"
        edits.append(Edit(text, edit_for("offload logits", trainer)))
    if not edits:  # both are set already, so the logits are from a single batch
        return None
    what = f"the Trainer holds {held} of logits from evaluation"
    why = "The Trainer keeps every batch's logits on the GPU, so a smaller batch does not help."
    return Cause("oom-leak", what, why, [*edits, *clean_up(budget)], trainer.gathered_bytes)


def comprehension(budget: Budget) -> Cause | None:
    step, held = budget.failure.step, budget.freed_by_error
    if not (step.is_in_comprehension and step.phase == "forward") or held < budget.allocated / 2:
        return None
    what = f"a comprehension or generator collected {size(held)} of results"
    why = "Those results and their autograd graphs were freed when the error was raised."
    edit = Edit("Call `.item()` or `.detach().cpu()` on each value that you collect.")
    return Cause("oom-leak", what, why, [edit, _NO_GRAD, FREE], held)


def old_graphs(budget: Budget) -> Iterator[Cause]:
    if not (owners := [owner for owner in budget.old_graphs if owner.bytes]):
        return
    fix, held = list(clean_up(budget)), budget.old_graph_bytes
    if owners[0].use == "stale":
        text = f"When you are done with `{owners[0].path}`, keep only its `.item()` or `.detach()`."
        fix.insert(0, Edit(text))
    what = f"{_who_holds(owners)} an autograd graph from an earlier run ({size(held)})"
    why = "A graph keeps its activations until you call `backward()` or detach its tensors."
    yield Cause("oom-leak", what, why, fix, held)


def spare_variables(budget: Budget) -> Iterator[Cause]:
    """Variables that the step did not use, largest first, but a model's only copy last."""
    groups = (group for group in budget.failure.groups if group.role != "activation")
    for group in sorted(groups, key=lambda g: (g.weight_bytes > budget.min_gain, -g.bytes)):
        names = [_name(name, group.function) for name in group.variables]
        what = f"{holds(names)} {size(group.bytes)}"
        what += " from an earlier run" if group.role in MODEL_ROLES else ""
        why = f"The step would probably fit without that memory{mostly(group)}."
        fix = [*_keep_fewer_runs(group), *clean_up(budget), *_choices(budget, group)]
        yield Cause("oom-leak", what, why, fix, group.bytes)


def _keep_fewer_runs(group: Group) -> list[Edit]:
    name = _name(group.variables[0], group.function)
    if group.is_added_to:
        text = f"Store only the metrics of each run in {name}, not its model or optimizer."
        return [Edit(f"{text} Save the weights to disk instead.")]
    return [Edit(f"Delete {name} as soon as you are done with it.")] * bool(group.function)


def _choices(budget: Budget, group: Group) -> list[FixStep]:
    """These steps follow `%gpu free`, which first saves the failed call's model in a variable."""
    if group.function:
        return []
    has_batch = budget.failure.step.phase in ("forward", "backward", "generation")
    needed, available = needed_and_available(budget)
    if group.is_added_to or not has_batch or needed > _MOST_SHRINKING * available:
        return [delete(group)]
    return [delete(group), Note("Otherwise, make the step smaller:"), *smaller_step(budget)]


def hidden(budget: Budget) -> Cause:
    what = f"old outputs and tracebacks hold {size(budget.hidden)}"
    return Cause("oom-hidden", what, _WHY_HIDDEN, [FREE], budget.hidden)


def hidden_models(budget: Budget) -> Cause:
    held = budget.failure.hidden_weight_bytes
    note = Note("This keeps the model in a new variable, and prints how to delete it:")
    fix: list[FixStep] = [note, FREE]
    if budget.recovered < budget.min_gain:  # or `--all` would delete the failed call's model too
        text = "If you no longer need that model, delete it by running only this:"
        fix.insert(0, Edit(text, "%gpu free --all"))
    what = f"an old output or traceback holds the only copy of a model ({size(held)})"
    return Cause("oom-hidden", what, _WHY_HIDDEN, fix, held)
