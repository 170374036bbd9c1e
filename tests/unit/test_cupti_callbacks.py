"""CUPTI's callbacks, as the build compiled them."""

import ctypes
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from devexplorer.resolver.cupti.callbacks import LIBRARY, Callbacks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tracing needs Linux")


@pytest.fixture
def callbacks(tmp_path):
    """A copy with a state of its own, which allows two buffers."""
    copy = Callbacks(shutil.copy(LIBRARY, tmp_path))
    copy.allowed.value = 2
    return copy


def request(callbacks):
    answers = [ctypes.c_size_t(2**64 - 1) for _ in range(3)]
    callbacks.functions[0](*map(ctypes.byref, answers))
    return tuple(answer.value for answer in answers)


def complete(callbacks, address):
    callbacks.functions[1](None, 0, *map(ctypes.c_size_t, (address, callbacks.buffer_bytes, 400)))


def slots(callbacks):
    return [(slot.address, slot.returned) for slot in callbacks.slots[:3]]


def test_buffers_are_given_in_turn_and_then_refused(callbacks):
    (first, *sizes), (second, *_), refused = (request(callbacks) for _ in range(3))
    assert (sizes, refused) == ([2**16, 0], (0, 0, 0))
    assert slots(callbacks) == [(first, 0), (second, 0), (0, 0)]
    for address in (first, second):  # as JAX's profiler would
        ctypes.memset(address, 1, callbacks.buffer_bytes)
        ctypes.CDLL(None).free(ctypes.c_void_p(address))


def test_a_buffer_that_malloc_refused_is_never_taken_back(callbacks):
    callbacks.requested.value = 1
    complete(callbacks, 0)
    assert slots(callbacks) == [(0, 0)] * 3


@pytest.mark.parametrize(
    ("given", "completed", "marks"),
    [
        ((16, 32), 16, [401, 0, 0]),
        ((16, 32), 32, [0, 401, 0]),
        ((16, 32), 24, [0, 0, 0]),
        ((16, 16), 16, [0, 401, 0]),  # another profiler freed it in between
    ],
)
def test_a_returned_buffer_is_marked_unless_it_is_another_profilers(
    callbacks, given, completed, marks
):
    callbacks.requested.value = 1000  # the count goes on past the allowance; the search must not
    for slot, address in zip(callbacks.slots, (*given, completed), strict=False):
        slot.address = address
    complete(callbacks, completed)
    assert [mark for _, mark in slots(callbacks)] == marks


def test_threads_never_share_a_slot(callbacks):
    callbacks.allowed.value = 500
    with ThreadPoolExecutor(8) as pool:
        given = [address for address, *_ in pool.map(request, [callbacks] * 1000) if address]
    assert len(given) == 500
    assert {slot.address for slot in callbacks.slots[:500]} == set(given)
