"""The causes of an out-of-memory error with their fixes, and the choice of the likeliest."""

from devexplorer.analysis.memory.budget import Budget
from devexplorer.analysis.memory.causes import availability, leaks, sizes
from devexplorer.analysis.memory.causes.cause import Cause, Setting
from devexplorer.analysis.steps import FREE, Magic, Note
from devexplorer.model.units import size


def find_cause(budget: Budget, setting: Setting) -> Cause:
    """Prefer a growing leak, then the largest thing whose removal would have been enough."""
    limits = list(availability.capped(budget, setting))
    growing = leaks.growing_leak(budget, is_capped=bool(limits))
    if leak := growing or leaks.gathered_logits(budget) or leaks.comprehension(budget):
        return leak
    causes = [leaks.hidden(budget), *leaks.old_graphs(budget)]
    causes += [availability.fragmented(budget, setting), *limits]
    if not budget.limit:
        causes += availability.other_frameworks(budget)
        causes += availability.other_process(budget, setting)
    # Every fix ends with `%gpu free`, so each cause also gains what that frees.
    released = sum(cause.bytes for cause in causes if cause.only_frees)

    def is_enough(cause: Cause) -> bool:
        gain = released if cause.only_frees else released + cause.bytes
        return cause.bytes > budget.min_gain and budget.is_enough(gain)

    if enough := list(filter(is_enough, causes)):  # `%gpu free` alone is the easiest fix
        return max(enough, key=lambda cause: (cause.only_frees, cause.bytes))
    if limits and budget.failure.step.phase is None:  # the total need is unknown
        return limits[0]
    spare = (leaks.hidden_models(budget), *leaks.spare_variables(budget))
    cause = next(filter(is_enough, spare), None) or _undecided(budget)
    return cause or sizes.model_too_large(budget) or sizes.too_large(budget)


def _undecided(budget: Budget) -> Cause | None:
    """The cause to report if there is too little data to decide, or else None."""
    failure = budget.failure
    unknown = 0 if budget.limit else budget.unattributed
    if failure.problem:
        why = f"Some of the memory could not be traced to a variable: {failure.problem}."
    elif failure.free_bytes is None:
        why = "The GPU's free memory could not be read."
    elif unknown and budget.is_enough(unknown):
        why = f"{size(unknown)} is in use, but not by any known allocator or listed process."
    elif not budget.request:
        why = "The error does not say how much memory was requested."
    elif failure.step.phase is None and budget.available >= budget.needed:
        why = "The request would fit now, so whatever filled the GPU has been freed since."
    else:
        return None
    look = Note("See what holds the memory. Then rerun the cell with `%%gpu --memory` as line 1.")
    return Cause("out-of-memory", "the cause is unclear", why, [look, Magic("who"), FREE])
