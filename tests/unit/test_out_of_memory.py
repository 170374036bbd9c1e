"""Each kind of out-of-memory error gets its own cause and next step."""

import pytest

from devexplorer.analysis.memory.out_of_memory import diagnose, read_failure
from devexplorer.model.memory import Allocator, LiveArrays
from devexplorer.model.records import Context, Device, Machine, Process, Telemetry
from devexplorer.render.views.out_of_memory import note
from tests.support.samples import CUPY_ERROR

GIB = 2**30


def torch_error(request, free, cached=0.1, allowed=""):
    return (
        f"CUDA out of memory. Tried to allocate {request:.2f} GiB. GPU 0 has a total capacity of "
        f"80.00 GiB of which {free:.2f} GiB is free. {allowed}Of the allocated memory 9.00 GiB is "
        f"allocated by PyTorch, and {cached * 1024:.2f} MiB is reserved by PyTorch but unallocated."
    )


def explain(
    text, *, free=1, other=0, hidden=0, last_error=0, pools=(), user="me", expandable=False
):
    sizes = [int(n * GIB) for n in (80, 0, 80 - free, free)]
    machine = Machine(
        devices=(Device("g", "GPU0", ordinal=0, telemetry=Telemetry(*sizes)),),
        contexts=(Context("g", "active"),),
        processes=(
            Process("g", 1, origin="this kernel", user="me", memory_bytes=GIB),
            Process("g", 2, user=user, memory_bytes=int(other * GIB), notebook="old.ipynb"),
        ),
        allocators=(Allocator("g", "torch", 9 * GIB, 9 * GIB, expandable=expandable), *pools),
        live_arrays=(LiveArrays("g", 0, 0, 0, (hidden + last_error) * GIB, last_error * GIB),),
    )
    failure = read_failure(text)
    diagnosis = failure and diagnose(machine, failure)
    return diagnosis and " ".join(note(machine, diagnosis))


JAX = Allocator("g", "jax", 0, 60 * GIB, limit_bytes=60 * GIB)
JAX_ERROR = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 70.00GiB."
CUBLAS_ERROR = "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`"


@pytest.mark.parametrize(
    ("text", "state", "cause", "step"),
    [
        (torch_error(200, 1), {"other": 30, "hidden": 20}, "too large", "smaller batch"),
        (torch_error(4, 1), {"last_error": 70}, "too large", "smaller batch"),
        (torch_error(0.02, 0.01, cached=0.12), {"other": 0.5}, "too large", "smaller batch"),
        (torch_error(4, 1), {"hidden": 20, "other": 5}, "20.0 GiB is held by hidden", "%gpu free"),
        (torch_error(4, 1, cached=12), {}, "fragmented", "expandable_segments:True"),
        (torch_error(4, 1, cached=12), {"expandable": True}, "fragmented", "%gpu who"),
        (torch_error(4, 1), {"pools": [JAX]}, "jax caches 60.0 GiB", "PREALLOCATE=false"),
        (torch_error(4, 1), {"other": 60}, "another process", "Shut down the kernel of old.ipynb"),
        (torch_error(4, 1), {"other": 60, "user": "lab"}, "another process", "Ask lab"),
        (
            torch_error(4, 9, allowed="10.00 GiB allowed; "),
            {"other": 60},
            "too large",
            "limit 10.0 GiB",
        ),
        (CUPY_ERROR, {"other": 60}, "another process", "asked for 4.0 GiB"),
        (JAX_ERROR, {"pools": [JAX], "other": 15, "free": 4}, "too large", "jax's limit 60.0 GiB"),
        (CUBLAS_ERROR, {"other": 70}, "Probably out of memory", "old.ipynb"),
    ],
)
def test_the_cause_and_the_next_step(text, state, cause, step):
    words = explain(text, **state)
    assert cause in words
    assert step in words


def test_other_errors_get_no_note():
    assert explain("Unable to allocate 9 TiB of memory for an array") is None
    assert explain(CUBLAS_ERROR, free=40, other=30) is None
