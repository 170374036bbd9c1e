"""Runs in the user's process: long waits for helpers, which an interrupt can end.

On Windows no interrupt wakes a thread that waits for a lock, so these wait in short steps.
"""

import math
import time
from collections.abc import Iterable, Iterator
from concurrent import futures
from concurrent.futures import Future
from typing import TypeVar

A = TypeVar("A")

_STEP_SECONDS = 0.1


def as_they_end(asked: Iterable[Future[A]], seconds: float) -> Iterator[Future[A]]:
    """Yield the futures that finish within `seconds`, each as soon as it does."""
    deadline, pending = time.monotonic() + seconds, set(asked)
    while pending:
        left = max(deadline - time.monotonic(), 0)
        done, pending = futures.wait(pending, min(left, _STEP_SECONDS), futures.FIRST_COMPLETED)
        yield from done
        if not left:
            return


def wait(asked: Iterable[Future[A]], seconds: float) -> list[Future[A]]:
    """The finished futures, once all have finished or `seconds` have passed."""
    return list(as_they_end(asked, seconds))


def result_of(asked: Future[A]) -> A:
    wait([asked], math.inf)
    return asked.result()
