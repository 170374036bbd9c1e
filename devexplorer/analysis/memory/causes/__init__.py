"""The causes of an out-of-memory error, each with its fix, and the choice among them."""

from devexplorer.analysis.memory.budget import Budget
from devexplorer.analysis.memory.causes.cause import Cause, Setting
from devexplorer.analysis.memory.causes.leaks import (
    comprehension,
    gathered_logits,
    growing_leak,
    hidden,
    hidden_models,
    old_graphs,
    spare_variables,
)
from devexplorer.analysis.memory.causes.room import (
    capped,
    fragmented,
    other_frameworks,
    other_process,
)
from devexplorer.analysis.memory.causes.sizes import model_too_large, too_large
from devexplorer.analysis.steps import FREE, Magic, Note
from devexplorer.model.units import size


def find_cause(budget: Budget, setting: Setting) -> Cause:
    """What grows comes first, then the largest thing whose removal would have been enough."""
    limits = list(capped(budget, setting))
    growing = growing_leak(budget, has_other_room=bool(limits))
    if leak := growing or gathered_logits(budget) or comprehension(budget):
        return leak
    causes = [
        *hidden(budget),
        *old_graphs(budget),
        *fragmented(budget, setting),
        *limits,
        *(() if budget.limit else (*other_frameworks(budget), *other_process(budget, setting))),
    ]
    # Every fix ends in a release, and so has what that gains too.
    released = sum(cause.bytes for cause in causes if cause.fix == [FREE])

    def is_enough(cause: Cause) -> bool:
        gain = released if cause.fix == [FREE] else released + cause.bytes
        return cause.bytes > budget.least and budget.is_enough(gain)

    if enough := list(filter(is_enough, causes)):  # of which a release costs the user least
        return max(enough, key=lambda cause: (cause.fix == [FREE], cause.bytes))
    if limits and budget.failure.step.phase is None:  # nothing tells how much more it needed
        return limits[0]
    spare = next(filter(is_enough, (*hidden_models(budget), *spare_variables(budget))), None)
    return spare or _undecided(budget) or model_too_large(budget) or too_large(budget)


def _undecided(budget: Budget) -> Cause | None:
    """A finding for when the facts are too few, or else None."""
    failure = budget.failure
    unknown = 0 if budget.limit else budget.unattributed
    if failure.problem:
        why = f"Its holders are not all known: {failure.problem}."
    elif failure.free_bytes is None:
        why = "The card's free memory could not be read."
    elif unknown and budget.is_enough(unknown):
        why = f"{size(unknown)} is in use that no known allocator or listed process accounts for."
    elif not budget.request:
        why = "The error does not say how much was asked for."
    elif failure.step.phase is None and budget.room >= budget.needed:
        why = "The request would fit now, so what filled the card has gone again."
    else:
        return None
    look = Note("See who holds the memory, then run the cell again under %%gpu --memory.")
    return Cause("out-of-memory", "the cause is not certain", why, [look, Magic("who"), FREE])
