"""Uses the garbage collector without disturbing the user's code on any thread."""

import gc
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, compress, starmap
from typing import Any


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would cost time and run the user's finalizers.

    An interrupt's traceback is cleared too, or its frames would keep the user's objects alive.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        raise
    finally:
        if was_enabled:
            gc.enable()


def instances_of(kinds: Iterable[type]) -> list[Any]:
    """Every tracked object whose type is exactly one of these, reachable or not.

    The list of all objects also refers to any tuple that another thread is still building, and
    that thread would then fail with a `SystemError`. So the list is made, searched and emptied
    within one C call, during which no other thread runs.
    """
    wanted, everything = set(map(id, kinds)), list[Any]()
    fill = map(everything.extend, starmap(gc.get_objects, [()]))
    search = compress(everything, map(wanted.__contains__, map(id, map(type, everything))))
    return list(chain(fill, search, starmap(everything.clear, [()])))[1:-1]
