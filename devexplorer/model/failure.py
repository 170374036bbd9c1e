"""What is known of an out-of-memory error. Part of the snapshot format, like `records`."""

from dataclasses import dataclass
from typing import Literal

from devexplorer.model.fields import DeviceId, Message, Private, Prose, Text, UserName
from devexplorer.model.memory import Allocator, LiveArrays, Role, RoleTotal
from devexplorer.model.phases import Phase
from devexplorer.model.training import Trainer

# What the failed code does with a name. In its loop, it "collects" by appending or concatenating,
# and "updates" in place or from the old value. It has "assigned" the name above the failing line,
# or else what the name holds is "stale", from an earlier run.
Use = Literal["read", "collected", "updated", "assigned", "stale"]
# One array; a list of nothing but arrays; a list, a dict or a tuple whose graphs' tensors are in
# plain containers; any other container; a function under `lru_cache`; or none of these.
Form = Literal["array", "arrays", "list", "dict", "tuple", "container", "cache", "other"]
CONTAINERS = ("arrays", "list", "dict", "container", "cache")


@dataclass(frozen=True, slots=True)
class ErrorFigures:
    """What the error's text says. If `is_indirect`, such an error has other causes too."""

    framework: Text | None = None
    is_indirect: bool = False
    ordinal: int | None = None
    requested_bytes: int | None = None
    free_bytes: int | None = None
    allocated_bytes: int | None = None
    cached_bytes: int | None = None
    limit_bytes: int | None = None
    total_bytes: int | None = None
    private_bytes: int | None = None  # allocated in CUDA graphs' pools
    process_bytes: int | None = None  # all that the process had, in the framework or not
    has_expandable_segments: bool = False  # its torch is new enough for that setting


@dataclass(frozen=True, slots=True)
class Keeper:
    """An array or a container that keeps graphs or results. `path` starts at `variable`."""

    variable: Text
    path: Prose
    form: Form
    framework: Text
    bytes: int = 0  # each counts for one keeper, so a second name for the same has none
    graph_bytes: int = 0  # the part that its graphs saved
    arrays: int = 0
    keeps_graph: bool = False
    passes: int = 0  # how often its graphs ran through the same weights
    function: Text | None = None  # if `variable` is a local of the failed call
    use: Use | None = None
    has_views: bool = False  # among the tensors that keep graphs, which `detach_` refuses
    expression: Prose | None = None  # for a module's global: how the notebook would type `path`


@dataclass(frozen=True, slots=True)
class Group:
    """Variables whose deletion, all together, frees `bytes`. Most of those have `role`."""

    variables: tuple[Prose, ...]
    bytes: int
    role: Role
    expressions: tuple[Prose, ...] = ()  # how the notebook would type them
    weight_bytes: int = 0  # of models that nothing else holds
    is_in_outputs: bool = False  # outputs or tracebacks hold those models too
    is_added_to: bool = False  # by the failed code, as a sweep adds each run
    function: Text | None = None  # if they are locals of the failed call


@dataclass(frozen=True, slots=True)
class Pin:
    """Tensors that keep `cached_bytes` from going back to the driver."""

    expression: Prose
    bytes: int
    cached_bytes: int


@dataclass(frozen=True, slots=True)
class Step:
    """How far the failed code had come. `share_done` is of its phase, from 0 to 1."""

    phase: Phase | None = None
    share_done: float | None = None
    optimizer: Prose | None = None  # the variable that names it
    is_evaluating: bool = False  # the model is in eval mode
    is_in_comprehension: bool = False  # or in a generator, whose results die with the error
    batch_size: int | None = None  # or the number of prompts
    sequences_per_prompt: int = 1  # its beams, or the sequences that it returns
    model: Prose | None = None  # the variable that names what it trains
    optimizer_type: Text | None = None
    is_checkpointing: bool = False
    # The variable that names the model, if that has a method to turn on gradient checkpointing.
    checkpointable: Prose | None = None
    has_partial_state: bool = False  # the optimizer has made only a part of one weight's state
    has_foreach: bool = True  # the optimizer updates all weights at once, through a copy of them
    trainer: Trainer | None = None


@dataclass(frozen=True, slots=True)
class Neighbour:
    """The other process that had the most memory."""

    pid: int
    bytes: int
    is_own_user: bool
    user: UserName | None = None
    notebook: Private | None = None


@dataclass(frozen=True, slots=True)
class MemoryFailure:
    """An out-of-memory error, with the state of its device just after it.

    It has all that its finding rests on, so the finding stays the same when the device moves on.
    """

    device: DeviceId
    figures: ErrorFigures
    total_bytes: int
    free_bytes: int | None  # unknown if neither the driver nor the error gave it
    cell: int | None = None
    step: Step = Step()
    pools: tuple[Allocator, ...] = ()
    private_bytes: int = 0  # cached in CUDA graphs' pools, which serve nothing else
    others_bytes: int | None = None
    neighbour: Neighbour | None = None
    problem: Message | None = None  # why the holders are unknown, in whole or in part
    arrays: LiveArrays | None = None
    roles: tuple[RoleTotal, ...] = ()
    # Of `roles`: what the failed step did not use, activations aside; what only its error holds.
    spare_roles: tuple[RoleTotal, ...] = ()
    error_roles: tuple[RoleTotal, ...] = ()
    trainable_bytes: int = 0  # of the weights that the failed step trains
    hidden_weight_bytes: int = 0  # of other models, which only outputs and earlier errors hold
    groups: tuple[Group, ...] = ()  # the largest that the failed step was not using
    state_group: Group | None = None  # whose deletion frees its optimizer's state, and no model
    keepers: tuple[Keeper, ...] = ()
    pins: tuple[Pin, ...] = ()
