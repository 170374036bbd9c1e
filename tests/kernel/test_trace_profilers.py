"""`%%gpu --trace` beside other profilers, on the simulated CUPTI."""

import pytest


@pytest.fixture
def kernel(sim, start_kernel):
    kernel = start_kernel(sim.configure(KINETO_LOG_LEVEL=9, PYTHONWARNINGS="ignore"))
    kernel.run("%load_ext devexplorer\nfrom tests.support.simulated import user\nuser.use_device()")
    kernel.run("import ctypes, os, threading; cupti = ctypes.CDLL('libcupti.so.13')")
    return kernel


@pytest.mark.parametrize(
    ("framework", "profiler", "start"),
    [
        ("torch", "torch.profiler.profile()", "torch.autograd.profiler._prepare_profiler"),
        ("jax", "jax.profiler.trace('profile')", "jax._src.profiler._profiler.ProfilerSession"),
    ],
)
def test_a_trace_ends_before_a_frameworks_profiler_starts(framework, profiler, start, kernel):
    pytest.importorskip(framework)
    kernel.run(f"""import {framework}
def spy(*arguments, original={start}, **options):
    tracing_at_start.append(cupti.simIsTracing())
    return original(*arguments, **options)
def profile():
    with {profiler}: cupti.simRunMany(7)
{start}, tracing_at_start = spy, []""")
    in_a_thread = "(thread := threading.Thread(target=profile)).start(), thread.join()"
    for call in ("profile()", in_a_thread, "pass"):
        outputs = kernel.attempt(f"""%%gpu --trace -o r
cupti.simRunMany(5)
{call}
cupti.simRunMany(3)""")
        assert outputs.error is None
        gave_way = call != "pass"
        assert kernel.value("len(r.trace)") == (5 if gave_way else 8)
        assert kernel.value("r._machine.profile.trace.disturbed") == gave_way
        assert kernel.value(f"[{start} is spy, cupti.simIsTracing()]") == [True, 0]
    assert kernel.value("tracing_at_start") == [0, 0]


# torch's CUDA builds take CUPTI's callbacks even to profile the CPU, and leave its switches on.
LEAVE_RUNNING = """%%gpu --trace -o r
import torch
cupti.simRunMany(2000)
profile = torch.autograd.profiler.profile().__enter__()
cupti.simStartProfiler()"""
STOP = "profile.__exit__(None, None, None)"


@pytest.mark.usefixtures("needs_torch")
@pytest.mark.parametrize("then", ["", "with dx.record(trace=True) as r: cupti.simRunMany(3)"])
def test_tracing_goes_off_after_an_unnoticed_profiler_that_the_cell_left_running(then, kernel):
    kernel.attempt(LEAVE_RUNNING)
    assert kernel.value("r._machine.profile.trace.disturbed")
    assert 0 < kernel.value("len(r.trace)") < 2000
    assert kernel.value("cupti.simIsTracing()") == 1
    kernel.run(f"user.run_on_stream(7, 0, 1, b'between')\n{STOP}\n{then}")
    assert kernel.value("cupti.simIsTracing()") == 0
    assert not kernel.value("hasattr(torch.autograd.profiler._prepare_profiler, '__wrapped__')")
    assert not then or kernel.value("list(r.trace.name)") == ["k"] * 3


@pytest.mark.usefixtures("needs_torch")
def test_tracing_stays_on_for_a_subscriber_that_cannot_be_torchs_profiler(kernel):
    kernel.attempt(LEAVE_RUNNING)
    kernel.run("from devexplorer.resolver.cupti.library import Cupti")
    kernel.run("Cupti.may_have_other_clock = lambda _: False  # on Arm it cannot tell")
    kernel.run(f"{STOP}\ncupti.cuptiSubscribe(0, 0, 0), cupti.simStartProfiler()")
    assert kernel.value("cupti.simIsTracing()") == 1
    kernel.run("cupti.cuptiUnsubscribe(0)")
    assert kernel.value("cupti.simIsTracing()") == 0


@pytest.mark.usefixtures("needs_torch")
def test_a_profiler_that_took_cupti_over_is_not_switched_off_even_unseen(kernel):
    kernel.attempt(LEAVE_RUNNING)
    kernel.run(f"{STOP}\nprofile._prepare_trace(), cupti.simStartProfiler()")  # a later warm-up
    kernel.run("from devexplorer.query.profile import other_profilers; cupti.simRunMany(2000)")
    assert kernel.value("[other_profilers.running(), cupti.simIsTracing()]") == [None, 1]
    assert not kernel.value("hasattr(torch.autograd.profiler._prepare_profiler, '__wrapped__')")
