"""Finds the largest batch that fits in few runs: a linear fit predicts it, and runs confirm it."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from devexplorer.model.errors import DevExplorerError
from devexplorer.model.units import size

_CLOSE = 1.08  # the search ends once a batch at most this much larger has failed
_AIM = 0.97  # of the predicted size, since an allocator cannot use every byte
_STRAIGHT = 0.2  # growth is linear once two slopes differ by less than this share
# Memory does not depend on the batch if nothing has grown by this batch size, or if the peak stays
# level while this many times the peak is allocated in total, as in a loop over the samples.
_LARGEST_UNCHANGED, _MOST_TURNOVER = 256, 50


class Trial(NamedTuple):
    """One successful run. `turnover` counts every byte allocated, including those freed again."""

    peak: int
    turnover: int
    capacity: int  # the most that the allocator could have used


class Failed(NamedTuple):
    """A run that ran out of memory, with the allocator's limit if the error gives one."""

    limit: int | None = None
    has_spilled: bool = False  # into host memory, so no error was raised


Run = Callable[[int, int], Trial | Failed]  # given the batch size, and how many times to run it


class BatchSearch:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._fitted: dict[int, Trial] = {}
        self._failed: list[int] = []
        self._limit, self._has_run, self._has_spilled = math.inf, False, False

    def answer(self) -> tuple[int, int, int, int]:
        """The batch size, then the fixed, per-sample and peak bytes, as `MaxBatch` takes them."""
        # BatchNorm rejects a batch of 1. Run twice, since the first step creates optimizer state.
        if not self._fits(2, times=2):
            self._fits(1, times=2)
        while self._fitted and not self._failed and not self._is_linear():
            self._fits(2 * max(self._fitted))
        while self._fitted:
            best = max(self._fitted)
            if min(self._failed, default=math.inf) > max(best * _CLOSE, best + 1):
                self._fits(self._next_size(best))
            elif self._fits(best, times=2):  # the second run starts with a full cache
                slope = self._slope()
                peak = self._fitted[best].peak
                return best, max(round(peak - slope * best), 0), round(slope), peak
            elif not self._fitted and best > 1:
                self._fits(1, times=2)
        if self._has_run:
            raise DevExplorerError(
                "Your step leaks memory: it ran at first, but now even step(1) runs out of memory."
                " Run %gpu who to see what holds the memory."
            )
        if self._has_spilled:
            raise DevExplorerError(
                "Even step(1) does not fit: it used more memory than was free, and probably spilled"
                " into CPU RAM. Use a smaller model or shorter inputs, or run %gpu who to see what"
                " else holds GPU memory."
            )
        raise DevExplorerError("Even step(1) does not fit. Run it in its own cell to see why.")

    def _fits(self, batch: int, times: int = 1) -> bool:
        outcome = self._run(batch, times)
        if isinstance(outcome, Failed):
            self._fitted.pop(batch, None)
            self._failed.append(batch)
            self._limit, self._has_spilled = outcome.limit or self._limit, outcome.has_spilled
            return False
        self._has_run = True
        earlier, self._fitted[batch] = dict(self._fitted), outcome
        if earlier and batch > max(earlier) and not self._failed:
            self._check_growth(batch, earlier)
        return True

    def _check_growth(self, batch: int, earlier: dict[int, Trial]) -> None:
        """Raise if memory does not grow. The optimizer step may keep the peak level at first."""
        now, previous = self._fitted[batch], earlier[max(earlier)]
        level = min(n for n, trial in earlier.items() if trial.peak >= previous.peak)
        if now.peak > previous.peak:
            return
        more = now.turnover - earlier[level].turnover
        is_unchanged = now.turnover <= previous.turnover and batch >= _LARGEST_UNCHANGED
        if is_unchanged or more > _MOST_TURNOVER * now.peak:
            advice = "Make sure that step(n) puts n samples on the GPU."
            if level > min(earlier):
                advice = "If your dataset has no more samples than that, the whole dataset fits."
            raise DevExplorerError(
                f"GPU memory does not grow with n: the peak stays at {size(now.peak)} from"
                f" step({level}) to step({batch}). {advice}"
            )

    def _slopes(self) -> list[float]:
        sizes = sorted(self._fitted)
        return [(self._fitted[b].peak - self._fitted[a].peak) / (b - a) for a, b in pairwise(sizes)]

    def _is_linear(self) -> bool:
        *_, before, last = 0.0, 0.0, *self._slopes()
        return last > 0 and abs(last - before) <= last * _STRAIGHT

    def _slope(self) -> float:
        """Bytes per sample, measured over a range wide enough that rounding does not matter."""
        best = max(self._fitted)
        lower = max((n for n in self._fitted if n <= 0.75 * best), default=min(self._fitted))
        rise = self._fitted[best].peak - self._fitted[lower].peak
        return max(rise, 0) / max(best - lower, 1)

    def _next_size(self, best: int) -> int:
        trial, slope = self._fitted[best], self._slope()
        spare = min(trial.capacity, self._limit) - trial.peak
        size = (best + spare / slope) * _AIM if slope else 2 * best
        if self._failed:  # back off further after each failure, down to halving the range
            ceiling = min(self._failed)
            retreat = ceiling / _CLOSE ** (2 ** (min(len(self._failed), 8) - 1))
            size = min(size, max(math.ceil(retreat), math.sqrt(best * ceiling)), ceiling - 1)
        return max(int(size), int(best * _CLOSE), best + 1)
