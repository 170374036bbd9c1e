"""Records PyTorch's own allocation history, and leaves it as it was found."""

import time
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from devexplorer import log
from devexplorer.frameworks.history import DeviceHistory, Event, Frames
from devexplorer.frameworks.torch.phases import phase_of
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.interrupts import uninterrupted
from devexplorer.model.memory import Role
from devexplorer.model.phases import Phase

_ACTIONS: dict[str, Any] = {"alloc": "allocate", "free_requested": "free", "oom": "fail"}
_BLOCK = 512  # the allocator rounds each request up to this
_CLOCK_SLACK_SECONDS = 1.0
# `_record_memory_history` looks these up on each call, however the user imported it.
_STARTERS = ("_record_memory_history_impl", "_record_memory_history_legacy")
_ROLES: dict[Phase | None, Role] = {
    "loading": "parameter",
    "forward": "activation",
    "backward": "gradient",
    "optimizer": "optimizer state",
}
# Files whose allocations have one role in any phase.
_ROLES_BY_FILE: dict[str, Role] = {
    "/transformers/cache_utils.py": "kv cache",
    "/torch/nn/functional.py": "activation",
}


class TorchHistory:
    """A `History` of `torch.cuda`, which starts once torch has initialized CUDA.

    Any sooner, starting it would initialize the driver, and asking whether it is on would crash.
    """

    def __init__(self, torch: Any, place: Callable[[int], str], max_events: int) -> None:
        self._torch, self._place, self._max_events = torch, place, max_events
        self._record = torch.cuda.memory._record_memory_history
        self._starters = {name: getattr(torch.cuda.memory, name) for name in _STARTERS}
        self._started_at = time.time()
        self._allocations_before: list[int] | None = None
        self._is_ours = self._is_stopped = False
        self._problem: str | None = None
        torch.cuda._lazy_call(self._start)

    def _start(self) -> None:
        if self._is_stopped:
            return
        try:
            if (backend := self._torch.cuda.get_allocator_backend()) != "native":
                self._problem = f"its {backend} allocator does not record allocations"
                return
            self._allocations_before = self._allocations()
            if not self._torch._C._cuda_isHistoryEnabled():
                with uninterrupted():  # or the history could be on without `stop` knowing of it
                    self._record(
                        "all", context="alloc", stacks="python", max_entries=self._max_events
                    )
                    self._is_ours = True
                    for name, starter in self._starters.items():
                        setattr(self._torch.cuda.memory, name, self._handing_over(starter))
        except Exception as error:  # noqa: BLE001 (it would fail the user's first CUDA call)
            self._problem = log.caught(error, "starting the allocation history")

    def _handing_over(self, starter: Callable[..., object]) -> Callable[..., object]:
        """`starter`, but a history that the user starts meanwhile is theirs to stop."""

        @wraps(starter)
        def start(*arguments: Any, **options: Any) -> object:
            self._is_ours = False
            return starter(*arguments, **options)

        return start

    def _allocations(self) -> list[int]:
        cuda = self._torch.cuda
        each = map(cuda.memory_stats_as_nested_dict, range(cuda.device_count()))
        # They are empty until torch's initialization has ended, and `_start` may be part of that.
        return [stats["allocation"]["all"]["allocated"] if stats else 0 for stats in each]

    def stop(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            vars(self._torch.cuda.memory).update(self._starters)
            if self._is_ours:
                self._record(None)

    def read(self) -> list[DeviceHistory]:
        if self._problem:
            raise DevExplorerError(self._problem)
        if self._allocations_before is None:
            raise DevExplorerError("it has not used a GPU")
        snapshot, found = self._torch.cuda.memory._snapshot(), []
        counts = zip(self._allocations_before, self._allocations(), strict=True)
        for ordinal, (before, after) in enumerate(counts):
            live = {
                block["address"]: block["size"]
                for segment in snapshot["segments"]
                if segment["device"] == ordinal
                for block in segment["blocks"]
                if block["state"] == "active_allocated"
            }
            events = self._events(snapshot["device_traces"][ordinal], after - before)
            if events or live:
                found.append(DeviceHistory(self._place(ordinal), events, live, after - before))
        return found

    def _events(self, entries: list[dict[str, Any]], allocations: int) -> list[Event]:
        """The recording's own events: a history that the user started has earlier ones too."""
        events = []
        for entry in reversed(entries):
            if action := _ACTIONS.get(entry["action"]):
                at = entry["time_us"] / 1e6
                # The count is exact, unless it was reset. torch's clock is only close to ours.
                if at < self._started_at - (_CLOCK_SLACK_SECONDS if allocations > 0 else 0):
                    break
                allocations -= action == "allocate"
                size = -(-entry["size"] // _BLOCK) * _BLOCK
                frames = entry.get("frames", ())  # a block that is older than the history has none
                events.append(Event(action, entry.get("addr", 0), size, at, frames))
        return events[::-1]

    def role_of(self, frames: Frames) -> Role:
        """By the innermost phase, so what a checkpoint recomputes in backward is an activation."""
        for frame in frames:
            if role := _role_of_frame(frame["filename"], frame["name"]):
                return role
        return "other" if frames else "gradient"  # autograd's own thread runs no Python

    def starts_backward(self, frames: Frames) -> bool:
        return bool(frames) and frames[0]["name"] == "_make_grads"


@cache
def _role_of_frame(file: str, function: str) -> Role | None:
    # A custom Function's `backward` runs on autograd's thread, which has no other frame to go by.
    if function == "backward":
        return "gradient"
    path = file.replace("\\", "/")
    by_file = (role for part, role in _ROLES_BY_FILE.items() if part in path)
    return next(by_file, _ROLES.get(phase_of(file, function)))
