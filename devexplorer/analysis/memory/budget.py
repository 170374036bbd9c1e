"""The arithmetic of an out-of-memory error: what the step had, and what more it needed.

That the last request would have fitted proves nothing, since the step may have been half done.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from devexplorer.model.failure import CONTAINERS, Keeper, MemoryFailure
from devexplorer.model.memory import MODEL_ROLES, WEIGHT_ROLES, Allocator, Role, RoleTotal
from devexplorer.model.phases import Phase

# The role that grows through each phase.
_GROWING: dict[Phase | None, Role] = {
    "loading": "parameter",
    "forward": "activation",
    "optimizer": "optimizer state",
    "generation": "kv cache",
}
# A call whose progress is unknown counts as half done. The first layers say little of the rest.
_ASSUMED_SHARE, _LEAST_SHARE = 0.5, 0.1
_WORTH_NAMING = 0.01  # of the capacity
_CONTEXT_BYTES = 2**30  # at most, with its libraries' kernels


@dataclass(frozen=True)
class Budget:
    failure: MemoryFailure

    @cached_property
    def roles(self) -> Counter[Role]:
        """Those of the failed step, without what earlier runs have left."""
        return by_role(self.failure.roles) - by_role(self.failure.spare_roles)

    @property
    def least(self) -> float:
        """To get back less than this would only put the error off by a step."""
        return self.capacity * _WORTH_NAMING

    @cached_property
    def own_pool(self) -> Allocator | None:
        """The allocator that failed."""
        pools = self.failure.pools
        return next((p for p in pools if p.framework == self.failure.figures.framework), None)

    @property
    def request(self) -> int:
        return self.failure.figures.requested_bytes or 0

    @property
    def allocated(self) -> int:
        """What the failed allocator had handed out, at the moment of failure if the error says."""
        now = self.own_pool.allocated_bytes if self.own_pool else self.roles.total()
        return self.failure.figures.allocated_bytes or now

    @property
    def free(self) -> int:
        """What the card had free. If that is unknown, none is counted on."""
        stated = self.failure.figures.free_bytes
        return (self.failure.free_bytes or 0) if stated is None else stated

    @cached_property
    def limit(self) -> int | None:
        """The framework's own limit, if it left less room than the card had."""
        limit = self.failure.figures.limit_bytes or (self.own_pool and self.own_pool.limit_bytes)
        return limit if limit and limit - self._reserved < self.free else None

    @property
    def _reserved(self) -> int:
        cached = self.failure.figures.cached_bytes
        if cached is None and self.own_pool:
            cached = self.own_pool.cached_bytes
        return self.allocated + (cached or 0)

    @property
    def room(self) -> int:
        """What the allocator could still have had. A pool that JAX keeps counts too."""
        fresh = self.free if self.limit is None else max(self.limit - self._reserved, 0)
        is_kept = self.own_pool and self.own_pool.framework == "jax"
        return fresh + (self._reserved - self.allocated if is_kept else 0)

    @property
    def fragments(self) -> int:
        """The cache that could not serve the request. By now it also has what the call let go."""
        return max((self.failure.figures.cached_bytes or 0) - self.failure.private_bytes, 0)

    @property
    def capacity(self) -> int:
        """The most that the allocator could have, with the rest of the card as it is."""
        return self.allocated + self.room + self.fragments

    @property
    def hidden(self) -> int:
        """What a release frees of outputs and earlier errors. The last error's was no leftover."""
        arrays, kept = self.failure.arrays, self.failure.hidden_weight_bytes
        return arrays.hidden_bytes - arrays.last_error_bytes - kept if arrays else 0

    @property
    def recovered(self) -> int:
        """The weights that only the error holds. A release keeps them, and a retry makes others."""
        return sum(by_role(self.failure.error_roles)[role] for role in WEIGHT_ROLES)

    @property
    def spare(self) -> int:
        """What the failed step was not using, and a release does not free."""
        return max(by_role(self.failure.spare_roles).total() - self.hidden, 0)

    @property
    def unattributed(self) -> int:
        """What neither a known allocator nor a listed process has, beyond a context."""
        failure = self.failure
        if failure.free_bytes is None:
            return 0
        known = sum(pool.reserved_bytes for pool in failure.pools) + (failure.others_bytes or 0)
        return max(failure.total_bytes - failure.free_bytes - known - 2 * _CONTEXT_BYTES, 0)

    @cached_property
    def leftovers(self) -> list[Keeper]:
        """The keepers of graphs that are no part of the failed step."""
        in_backward = self.failure.step.phase == "backward"
        return [
            keeper
            for keeper in self.failure.keepers
            if keeper.keeps_graph
            and (
                keeper.use in (None, "stale", "updated")
                or is_growing(keeper, in_backward=in_backward)
            )
        ]

    @cached_property
    def made(self) -> int:
        """What the failed step itself had allocated."""
        failure, role = self.failure, _GROWING.get(self.failure.step.phase)
        if failure.step.phase == "optimizer":
            return self.roles["optimizer state"]
        in_error = failure.arrays.last_error_bytes if failure.arrays else 0
        in_error -= sum(keeper.bytes for keeper in self.leftovers if keeper.function)
        if role == "parameter":
            in_error -= sum(group.bytes for group in failure.groups if group.function)
            named = self.roles[role] if failure.step.share_done else 0  # or it is being built
        else:
            in_error -= sum(by_role(failure.error_roles)[each] for each in MODEL_ROLES)
            earlier = self.hidden + sum(keeper.bytes for keeper in self.leftovers)
            named = (
                self.roles["kv cache"] if role == "kv cache" else self.roles["activation"] - earlier
            )
        return max(in_error, named, 0) + self.lost

    @property
    def lost(self) -> int:
        """What died as the error passed: temporaries, and the results of a comprehension."""
        return max(self.allocated - self.own_pool.allocated_bytes, 0) if self.own_pool else 0

    @property
    def builds_graph(self) -> bool:
        return self.roles["activation"] > sum(keeper.bytes for keeper in self.leftovers)

    @property
    def missing_gradients(self) -> int:
        return max(self.failure.trainable_bytes - self.roles["gradient"], 0)

    @cached_property
    def needed(self) -> int:
        """An estimate of how much more the whole step needed."""
        phase, share = self.failure.step.phase, self.failure.step.share_done
        if phase == "backward":  # it frees activations as it goes
            return 3 * self.request + self.missing_gradients
        if phase in ("forward", "loading") and share:
            share = max(share, _LEAST_SHARE)
        rest = round(self.made * (1 / (share or _ASSUMED_SHARE) - 1))
        if phase == "optimizer":  # foreach copies every weight once more
            copies = int(self.failure.step.has_foreach) if share else 2
            return self.request + self.failure.trainable_bytes * copies + rest * bool(share)
        if phase == "forward" and self.builds_graph:  # backward begins with temporaries
            return 3 * self.request + rest
        if phase == "forward":  # each layer's output replaces the last, and only a cache grows
            return 2 * self.request + round(self.roles["kv cache"] * (1 / (share or 1) - 1))
        return self.request + rest

    def is_enough(self, gain: int) -> bool:
        """Whether this much more would plausibly have let the whole step finish."""
        return self.room + gain >= self.needed

    @property
    def fixed(self) -> int:
        """What training needs whatever the batch, as far as it has shown."""
        roles, step = self.roles, self.failure.step
        state = roles["optimizer state"]
        if step.phase == "optimizer" and step.share_done:
            state = round(state / step.share_done)
        is_training = step.phase in ("backward", "optimizer") or state or roles["gradient"]
        gradients = roles["gradient"] + (self.missing_gradients if is_training else 0)
        return roles["parameter"] + roles["buffer"] + gradients + state


def by_role(totals: tuple[RoleTotal, ...]) -> Counter[Role]:
    return Counter({total.role: total.bytes for total in totals})


def is_growing(keeper: Keeper, *, in_backward: bool = False) -> bool:
    """Whether it has kept something of each pass of a loop."""
    is_container, is_repeated = keeper.form in CONTAINERS, keeper.use in ("collected", "updated")
    if not keeper.keeps_graph:  # an update adds nothing, unless it is of a dict
        is_added_to = keeper.use == "collected" or (is_repeated and keeper.form == "dict")
        return is_added_to and (keeper.arrays > 2 or keeper.form == "array")
    if keeper.passes > 1:  # one pass may use its weights many times, as a recurrent net does
        return is_repeated or (is_container and keeper.arrays > 1)
    # The graph of one pass is an earlier pass's, unless it is being backpropagated.
    return is_repeated and is_container and keeper.arrays == 1 and not in_backward
