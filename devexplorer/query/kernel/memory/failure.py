"""What only the kernel knows of an out-of-memory error: its phase, and who held the memory."""

import sys
from collections import Counter
from dataclasses import replace
from types import FrameType

from devexplorer.frameworks import imported_adapters
from devexplorer.frameworks.base import Progress
from devexplorer.frameworks.inert import class_attribute, instance_dict
from devexplorer.model.failure import Keeper, MemoryFailure, Step, Use
from devexplorer.model.memory import MODEL_ROLES, WEIGHT_ROLES, LiveArrays, RoleTotal
from devexplorer.model.records import Machine
from devexplorer.model.training import CHECKPOINTING_METHOD
from devexplorer.model.unavailable import GRAPHS
from devexplorer.query.kernel.memory.groups import find_groups
from devexplorer.query.kernel.memory.keepers import find_keepers, find_pins
from devexplorer.query.kernel.memory.references import TooLarge
from devexplorer.query.kernel.memory.roots import LAST_ERROR, Root, has_readable_locals
from devexplorer.query.kernel.memory.routes import is_model
from devexplorer.query.kernel.memory.scan import hidden_test, role_totals, scan_for
from devexplorer.query.kernel.memory.search import Found
from devexplorer.query.kernel.memory.storages import Storage
from devexplorer.query.kernel.memory.trainers import read_trainer
from devexplorer.query.kernel.memory.usage import Usage
from devexplorer.query.kernel.namespace import failed_calls
from devexplorer.query.kernel.state import SCAN_BUDGET


def progress_of(error: BaseException) -> Progress:
    """How far the call that raised it had come."""
    frames = _finished_frames(error)
    found = (adapter.progress(frames) for adapter in imported_adapters())
    return next(filter(None, found), Progress(Step()))


def _finished_frames(error: BaseException) -> list[FrameType]:
    return [call.tb_frame for call in failed_calls(error) if has_readable_locals(call.tb_frame)]


def with_kernel_facts(
    failure: MemoryFailure, error: BaseException, places: tuple[str, ...], pools: Machine
) -> MemoryFailure:
    """`failure` with the step and the holders. `places` are the kernel's names for its device."""
    progress = progress_of(error)
    usage = Usage([(call.tb_frame, call.tb_lineno) for call in failed_calls(error)], progress.hooks)
    step = replace(progress.step, is_in_comprehension=usage.is_in_comprehension)

    def extract(found: Found) -> MemoryFailure:
        trainer = read_trainer(found, _finished_frames(error))
        named = replace(step, optimizer=found.name_of(progress.optimizer), trainer=trainer)
        return _with_holders(replace(failure, step=named), found, usage)

    try:
        found, known = scan_for(extract, places, pools, SCAN_BUDGET, skims=True)
    except TooLarge:
        return replace(
            failure, step=step, problem="the kernel has too many objects for a quick search"
        )
    unread = (
        f"the {each.field} could not be read, since {each.reason}"
        for each in found.unavailable_about(GRAPHS)
    )
    key = failure.device
    return replace(
        known,
        problem=next(unread, None),
        arrays=replace(next(iter(found.live_arrays), LiveArrays(key, 0)), device=key),
        roles=tuple(replace(total, device=key) for total in found.roles),
    )


def _with_holders(failure: MemoryFailure, found: Found, usage: Usage) -> MemoryFailure:
    def totals(storages: list[Storage]) -> tuple[RoleTotal, ...]:
        return tuple(replace(total, device=failure.device) for total in role_totals(storages))

    for module in {root.module for root in found.references.roots if root.module}:
        usage.note_module(instance_dict(sys.modules[module]).get("__file__", ""))
    keepers = [replace(k, use=_use(k, usage)) for k in find_keepers(found)]
    in_step = _objects_in_step(found, usage, keepers)
    used = found.storages_of(in_step)
    ids = set(map(id, used))
    spare = [storage for storage in found.storages if storage.owners and id(storage) not in ids]
    groups = (
        replace(
            group,
            is_added_to=group.role in MODEL_ROLES and any(map(usage.is_added_to, group.variables)),
        )
        for group in find_groups(found, spare)
    )
    trained = _trained_weights(found, in_step)
    of_the_model = find_groups(found, (storage for storage in used if storage.role in MODEL_ROLES))
    of_the_state = (g for g in of_the_model if g.role == "optimizer state" and not g.weight_bytes)
    is_hidden, error = hidden_test(found), found.mask_of(lambda _kind, name: name == LAST_ERROR)
    return replace(
        failure,
        step=replace(_with_model(failure.step, found, in_step, used), model=_model_of(trained)),
        spare_roles=totals([storage for storage in spare if storage.role != "activation"]),
        error_roles=totals([s for s in found.storages if error and s.owners == error]),
        trainable_bytes=sum(storage.bytes for storage in trained),
        hidden_weight_bytes=sum(
            s.bytes for s in spare if s.role in WEIGHT_ROLES and is_hidden(s) and s.owners != error
        ),
        groups=tuple(groups),
        state_group=next((group for group in of_the_state if not group.function), None),
        keepers=tuple(keepers),
        pins=tuple(find_pins(found)),
    )


def _use(keeper: Keeper, usage: Usage) -> Use | None:
    return (
        "collected"
        if keeper.form == "cache"
        else usage.of(keeper.variable, keeper.path, keeper.function)
    )


def _objects_in_step(found: Found, usage: Usage, keepers: list[Keeper]) -> set[int]:
    """What the libraries' frames in the error hold, and the variables that the code still uses."""
    outputs = {
        keeper.variable for keeper in keepers if keeper.keeps_graph and keeper.use == "assigned"
    }

    def holds_runs(root: Root) -> bool:
        """Whether the code adds to it and it has models, as a sweep's dictionary of runs does."""
        if not usage.is_added_to(root.path) or id(root.target) in found.references.arrays:
            return False
        below = found.storages_of(found.references.reached_from([id(root.target)]))
        return any(storage.role in MODEL_ROLES for storage in below)

    def is_used(root: Root) -> bool:
        if root.is_global or (root.function and root.owner == LAST_ERROR):
            is_needed = usage.is_needed(root.path, root.function) and not holds_runs(root)
            return is_needed or root.path in outputs
        # The error itself leads to every frame, the user's too.
        return root.owner == LAST_ERROR and root.path != LAST_ERROR

    return found.references.reached_from(id(r.target) for r in found.references.roots if is_used(r))


def _trained_weights(found: Found, in_step: set[int]) -> list[Storage]:
    """Those that an optimizer or a graph holds. A teacher's may require gradients, and get none."""
    references = found.references
    optimizers = (
        key for key in in_step if "param_groups" in instance_dict(references.objects[key])
    )
    groups = (id(instance_dict(references.objects[key])["param_groups"]) for key in optimizers)
    held = found.storages_of(references.reached_from([*groups, *(in_step & references.nodes)]))
    return [s for s in held if s.role == "parameter" and s.best.ref.is_trainable]


def _model_of(weights: list[Storage]) -> str | None:
    """The variable or local that names these weights, if it is a model."""
    roots = (storage.best.route.root for storage in weights[:1])
    named = (root for root in roots if (root.is_global or root.function) and is_model(root.target))
    return next((root.typed(root.path) for root in named), None)


def _with_model(step: Step, found: Found, in_step: set[int], storages: list[Storage]) -> Step:
    """With the state of checkpointing, and the batch size if only the activations tell it."""
    shapes = [v.ref.shape for s in storages if s.role == "activation" for v in s.views]
    # A matmul saves its input with the batch and the sequence as one dimension.
    batched = [shape for shape in shapes if len(shape) > 2] or [s for s in shapes if len(s) > 1]
    usual = Counter(shape[0] for shape in batched).most_common(1)
    models = list(filter(is_model, map(found.references.objects.__getitem__, in_step)))
    switchable = [each for each in models if class_attribute(type(each), CHECKPOINTING_METHOD)]
    modes = [instance_dict(each).get("training") for each in switchable]
    return replace(
        step,
        batch_size=step.batch_size or (usual[0][0] if usual else None),
        is_evaluating=step.is_evaluating or (step.phase == "backward" and set(modes) == {False}),
        is_checkpointing=any(
            instance_dict(m).get("gradient_checkpointing") is True for m in models
        ),
        checkpointable=min(filter(None, map(found.name_of, switchable)), key=len, default=None),
    )
