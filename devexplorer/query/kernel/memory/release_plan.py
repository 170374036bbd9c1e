"""Decides which outputs and tracebacks a release drops, and which models it keeps."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from devexplorer.frameworks import imported_adapters
from devexplorer.model.memory import RootKind
from devexplorer.query.kernel.memory.models import (
    KeptModel,
    assign_variables,
    hidden_models,
    name_models,
)
from devexplorer.query.kernel.memory.ownership import sum_by_owner
from devexplorer.query.kernel.memory.roots import LAST_ERROR
from devexplorer.query.kernel.memory.scan import hidden_test
from devexplorer.query.kernel.memory.search import Found
from devexplorer.query.kernel.memory.storages import Storage
from devexplorer.query.kernel.state import another_thread_may_use_the_gpu

_LEAST_GAIN = 2**20  # for an output, which may hold results beside a small tensor


@dataclass(slots=True)
class Plan:
    """It holds the user's objects until it has been carried out."""

    dropped: tuple[str, ...]
    kept: list[KeptModel]
    drops: list[Callable[[], object]]
    models: list[object]
    parts: list[object]  # of the models that lose their gradients, graphs and optimizers

    def carry_out(self) -> None:
        assign_variables(self.kept, self.models)  # first, so that an interrupt loses none
        for drop in self.drops:
            drop()
        # That thread's own variables cannot be seen, and it may be training one of these.
        for adapter in () if another_thread_may_use_the_gpu() else imported_adapters():
            for part in self.parts:
                adapter.drop_training_state(part)
        self.drops, self.models, self.parts = [], [], []


def plan_release(found: Found, *, keep_models: bool, ran_out: bool) -> tuple[Plan, list[Storage]]:
    """The plan, and the storages that it frees."""
    hidden, models = list(filter(hidden_test(found), found.storages)), hidden_models(found)
    arrays = {view.key for storage in hidden for view in storage.views}
    here = [each for each in models if not each.kept.isdisjoint(arrays)]
    staying = set().union(*(each.kept for each in models)) if keep_models else set()
    free = [storage for storage in hidden if all(v.key not in staying for v in storage.views)]
    amounts = Counter[int]()
    for storage in free:
        amounts[storage.owners] += storage.bytes
    gains = dict(zip(found.owners, sum_by_owner(amounts, len(found.owners)), strict=False))
    # To drop an output that is just a model loses nothing, and lets `del` free that model.
    ids = {id(each.model) for each in here}
    only_models = {(r.kind, r.owner) for r in found.references.roots if id(r.target) in ids}

    def is_dropped(n: int, kind: RootKind, name: str) -> bool:
        has_model, gain = any(each.owners >> n & 1 for each in here), gains.get((kind, name), 0)
        if ran_out and name == LAST_ERROR:  # it would hold whatever the next try replaces
            return True
        if kind == "traceback" or not keep_models:
            return has_model or gain >= (_LEAST_GAIN if kind == "output" else 1)
        return gain >= _LEAST_GAIN or (kind, name) in only_models

    owners = {owner: 1 << n for n, owner in enumerate(found.owners) if is_dropped(n, *owner)}
    dropped = sum(owners.values())
    # A model on another device would go with its traceback too.
    kept = [
        each for each in models if keep_models and (each.owners & dropped or id(each.model) in ids)
    ]
    roots = [r for r in found.references.roots if r.drop and (r.kind, r.owner) in owners]
    plan = Plan(
        dropped=tuple(dict.fromkeys(root.owner for root in roots)),
        kept=name_models(found, kept),
        drops=[root.drop for root in roots if root.drop],
        models=[each.model for each in kept],
        parts=[
            found.references.objects[key]
            for each in kept
            for key in each.parts
            if not found.masks[key] & ~dropped
        ],
    )
    return plan, [storage for storage in free if not storage.owners & ~dropped]
