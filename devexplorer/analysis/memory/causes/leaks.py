"""The causes that are references: the user's variables, a trainer's, and the notebook's own."""

from collections.abc import Iterator

from devexplorer.analysis.memory.budget import Budget, is_growing
from devexplorer.analysis.memory.causes.cause import Cause, clean_up
from devexplorer.analysis.memory.causes.sizes import need_and_room, smaller_step
from devexplorer.analysis.memory.letting_go import PLURALS, delete, holds, is_mostly_graphs
from devexplorer.analysis.steps import FREE, Edit, FixStep, Note
from devexplorer.model.failure import Group, Keeper
from devexplorer.model.memory import MODEL_ROLES
from devexplorer.model.training import edit_for
from devexplorer.model.units import count, size

# From this share of what was allocated, something that grows is the cause whatever else is true.
_LEAK_SHARE = 0.25
_MOST_SHRINKING = 32  # a step that must be smaller than this is no real choice
_NO_GRAD = Edit("If the loop does not train, put it under torch.no_grad() instead.")


def _name(path: str, function: str | None) -> str:
    return f"`{path}` in {function}()" if function else f"`{path}`"


def _who_holds(keepers: list[Keeper]) -> str:
    names = (_name(keeper.path, keeper.function) for keeper in keepers if keeper.bytes)
    return holds(list(dict.fromkeys(names)))  # tasks may run one function


def growing_leak(budget: Budget, *, has_other_room: bool) -> Cause | None:
    failure = budget.failure
    # Results may be meant to stay on the GPU, so what else took the room comes first.
    is_crowded = has_other_room or (failure.others_bytes or 0) > budget.allocated
    growing = [
        keeper
        for keeper in failure.keepers
        if is_growing(keeper, in_backward=failure.step.phase == "backward")
        and (keeper.keeps_graph or not is_crowded)
    ]
    growing = [keeper for keeper in growing if keeper.bytes >= growing[0].bytes / 100]
    held = sum(keeper.bytes for keeper in growing)
    is_enough = held >= budget.least and budget.is_enough(held)
    if not held or not (is_enough or held >= budget.allocated * _LEAK_SHARE):
        return None
    first = growing[0]
    if is_mostly_graphs(first):
        kind = "autograd graphs"
        why = (
            f"`{first.path}` holds the graphs of {count(max(first.passes, 1), 'iteration')}, each"
            " with all the activations that its backward pass would need."
        )
        edits = [
            Edit(
                f"In the loop, give `{first.path}` a value without its graph: .detach() or .item()."
            ),
            Edit(
                "If you meant to backpropagate them together, call backward() on each in the loop."
            ),
            _NO_GRAD,
        ]
    else:
        kind, why = "results", f"`{first.path}` grows with each iteration."
        edits = [_keep_less(first)]
    what = f"{_who_holds(growing)} {size(held)} of {kind}"
    return Cause("oom-leak", what, why, [*edits, *clean_up(budget, *growing)], held)


def _keep_less(keeper: Keeper) -> Edit:
    if keeper.form == "cache":
        return Edit(f"Let `{keeper.path}` cache fewer results:", "@functools.lru_cache(maxsize=1)")
    return Edit(
        f"Store less in `{keeper.path}`: keep only what you need of each result, such as a metric"
        " or the predicted classes, and keep that on the host or on disk. Whole results would take"
        f" more than {size(keeper.bytes)} of host RAM."
    )


def gathered_logits(budget: Budget) -> Cause | None:
    """The batches before this one fitted, so a smaller batch would fail at the same sample."""
    trainer = budget.failure.step.trainer
    if trainer is None or trainer.gathered_bytes < budget.least:
        return None
    held, edits = size(trainer.gathered_bytes), list[FixStep]()
    if not trainer.logits_reducer:
        text = (
            "Keep only what your metric needs. With this, compute_metrics gets the predicted ids:"
        )
        edits.append(Edit(text, edit_for("reduce logits", trainer)))
    if trainer.eval_accumulation_steps != 1:
        text = (
            f"{'Or move' if edits else 'Move'} them to the host after each batch, if it has RAM"
            f" for all of them (more than {held}):"
        )
        edits.append(Edit(text, edit_for("offload logits", trainer)))
    if not edits:  # so they are one batch's
        return None
    return Cause(
        "oom-leak",
        f"the Trainer's evaluation has gathered {held} of logits",
        "It keeps the logits of every batch on the GPU until the end, so a smaller batch does not"
        " help.",
        [*edits, *clean_up(budget)],
        trainer.gathered_bytes,
    )


def comprehension(budget: Budget) -> Cause | None:
    step = budget.failure.step
    if (
        not (step.is_in_comprehension and step.phase == "forward")
        or budget.lost < budget.allocated / 2
    ):
        return None
    return Cause(
        "oom-leak",
        f"a comprehension or a generator had collected {size(budget.lost)}",
        "Its results, and any graphs that they keep, went with the error.",
        [
            Edit("Collect values without graphs, off the GPU: .item() or .detach().cpu()."),
            _NO_GRAD,
            FREE,
        ],
        budget.lost,
    )


def old_graphs(budget: Budget) -> Iterator[Cause]:
    if not (keepers := [keeper for keeper in budget.leftovers if keeper.bytes]):
        return
    held = sum(keeper.bytes for keeper in keepers)
    edits = [
        Edit(
            f"From now on, store `{keeper.path}` without its graph once you are done with"
            " it: .detach() or .item()."
        )
        for keeper in keepers[:1]
        if keeper.use == "stale"
    ]
    yield Cause(
        "oom-leak",
        f"{_who_holds(keepers)} {size(held)} of an earlier autograd graph",
        "That graph's activations stay until its backward pass has run, or nothing refers to it.",
        [*edits, *clean_up(budget)],
        held,
    )


def spare_variables(budget: Budget) -> Iterator[Cause]:
    """First the groups that have no model's only copy, then the largest."""
    groups = (group for group in budget.failure.groups if group.role != "activation")
    for group in sorted(
        groups, key=lambda group: (group.weight_bytes > budget.least, -group.bytes)
    ):
        names = [_name(name, group.function) for name in group.variables]
        whose = " from an earlier run" * (group.role in MODEL_ROLES)
        yield Cause(
            "oom-leak",
            f"{holds(names)} {size(group.bytes)}{whose}",
            f"Most of that is {PLURALS[group.role]}. Without it, the step would probably fit.",
            [*_keep_fewer_runs(group), *clean_up(budget), *_choices(budget, group)],
            group.bytes,
        )


def _keep_fewer_runs(group: Group) -> list[Edit]:
    name = _name(group.variables[0], group.function)
    if group.is_added_to:
        text = "Of each finished run, keep only its metrics. Save its weights to disk, and keep"
        return [Edit(f"{text} neither its model nor its optimizer in {name}.")]
    return [Edit(f"Delete {name} as soon as you are done with it.")] * bool(group.function)


def _choices(budget: Budget, group: Group) -> list[FixStep]:
    """They follow the release, which has by then given the failed call's own model a variable."""
    if group.function:
        return []
    has_batch = budget.failure.step.phase in ("forward", "backward", "generation")
    wanted, room = need_and_room(budget)
    if group.is_added_to or not has_batch or wanted > _MOST_SHRINKING * room:
        return [delete(group)]
    return [delete(group), Note("If you do need it, make the step smaller."), *smaller_step(budget)]


def hidden(budget: Budget) -> Iterator[Cause]:
    yield Cause(
        "oom-hidden",
        f"old outputs and tracebacks hold {size(budget.hidden)}",
        "The notebook keeps what a cell showed, and the variables of a call that failed.",
        [FREE],
        budget.hidden,
    )


def hidden_models(budget: Budget) -> Iterator[Cause]:
    held = budget.failure.hidden_weight_bytes
    # `--all` would take the failed call's own model too.
    edit = Edit(
        "If you no longer need that model, run this in place of the last line:", "%gpu free --all"
    )
    yield Cause(
        "oom-hidden",
        f"an old output or traceback holds the only copy of a model ({size(held)})",
        "The notebook keeps what a cell showed, and the variables of a call that failed.",
        [
            *[edit] * (budget.recovered < budget.least),
            Note("This keeps the model under a new variable, and says how to delete it:"),
            FREE,
        ],
        held,
    )
