"""Decides which outputs and tracebacks `%gpu free` clears, and which models it saves."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from devexplorer.frameworks import imported_adapters
from devexplorer.frameworks.inert import is_a
from devexplorer.query.kernel.memory.models import HiddenModel, KeptModel, find_models, name_models
from devexplorer.query.kernel.memory.ownership import sum_by_owner
from devexplorer.query.kernel.memory.path_starts import LAST_ERROR
from devexplorer.query.kernel.memory.search import Found, Owner
from devexplorer.query.kernel.memory.storages import Storage
from devexplorer.query.kernel.namespace import namespaces
from devexplorer.query.kernel.state import another_thread_may_use_the_gpu

_LEAST_GAIN = 2**20  # for an output, which may hold results as well as a small tensor


@dataclass(slots=True)
class Plan:
    """What to clear and what to save. It holds the user's objects until it is carried out."""

    dropped: tuple[str, ...]
    kept: list[KeptModel]
    drops: list[Callable[[], object]]
    models: list[object]
    arrays: list[object]  # of those models, which lose their gradients and graphs
    states: list[dict[Any, Any]]  # of the optimizers that those models hold

    def carry_out(self) -> None:
        variables = namespaces()[0]  # save the models first, so that an interrupt cannot lose one
        for name, model in zip(self.kept, self.models, strict=True):
            if name.expression == name.variable:
                variables[name.variable] = model
            else:
                variables.setdefault(name.variable, []).append(model)
        for drop in self.drops:
            drop()
        for adapter in imported_adapters():
            for array in self.arrays:
                adapter.drop_training_state(array)
        for state in self.states:
            dict.clear(state)
        self.drops, self.models, self.arrays, self.states = [], [], [], []


def plan_release(found: Found, *, keep_models: bool, ran_out: bool) -> tuple[Plan, list[Storage]]:
    """The plan, and the storages that it frees."""
    hidden, models = list(filter(found.hidden_test(), found.storages)), find_models(found)
    arrays = {view.key for storage in hidden for view in storage.views}
    here = [each for each in models if not each.kept.isdisjoint(arrays)]
    staying = set().union(*(each.kept for each in models if keep_models))
    free = [storage for storage in hidden if not storage.is_behind(staying)]
    # Another thread's locals are invisible, and that thread may be training one of these models.
    strips = keep_models and not another_thread_may_use_the_gpu()
    below = found.references.reached_from(id(each.model) for each in here if keep_models)
    gains = _by_owner(found, (storage for storage in free if not storage.is_behind(below)))
    # Clearing an output that is only a model loses nothing, and lets `del` free the model.
    ids = {id(each.model) for each in here}
    starts = found.references.starts
    only_models = {start.key for start in starts if id(start.target) in ids}

    def is_dropped(n: int, owner: Owner) -> bool:
        has_model, gain = any(each.owners >> n & 1 for each in here), gains.get(owner, 0)
        if owner[0] == "traceback":  # the traceback of an out-of-memory error hinders a retry
            return has_model or gain > 0 or (ran_out and owner[1] == LAST_ERROR)
        return gain >= _LEAST_GAIN or (owner in only_models if keep_models else has_model)

    owners = {owner: 1 << n for n, owner in enumerate(found.owners) if is_dropped(n, owner)}
    dropped = sum(owners.values())
    starts = [start for start in starts if start.drop and start.key in owners]
    # A model on another device would also be lost with its traceback, so save it too.
    kept = [m for m in models if keep_models and (m.owners & dropped or id(m.model) in ids)]
    plan = Plan(
        tuple(dict.fromkeys(start.owner for start in starts)),
        name_models(found, kept),
        [start.drop for start in starts if start.drop],
        [each.model for each in kept],
        *_training_state(found, kept if strips else []),
    )
    return plan, [s for s in free if (strips if s.is_behind(below) else not s.owners & ~dropped)]


def _by_owner(found: Found, storages: Iterable[Storage]) -> dict[Owner, int]:
    amounts = Counter[int]()
    for storage in storages:
        amounts[storage.owners] += storage.bytes
    return dict(zip(found.owners, sum_by_owner(amounts, len(found.owners)), strict=False))


def _training_state(found: Found, models: list[HiddenModel]) -> tuple[list[object], list[Any]]:
    """The models' arrays and optimizer states. No variable holds any of them."""
    objects = found.references.objects
    keys = (key for each in models for key in each.parts & found.references.arrays.keys())
    states = (objects[key] for each in models for key in each.parts - each.kept)
    return [objects[key] for key in keys], [state for state in states if is_a(type(state), dict)]
