"""A trace beside other profilers, on the simulated CUPTI."""

import pytest

import devexplorer as dx


@pytest.fixture
def kernel(sim, start_kernel):
    kernel = start_kernel(sim.configure(KINETO_LOG_LEVEL=9, PYTHONWARNINGS="ignore"))
    kernel.run("%load_ext devexplorer\nfrom tests.simulated import user\nuser.use_device()")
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
        assert ("Another profiler started" in kernel.value("repr(r)")) == gave_way
        assert kernel.value(f"[{start} is spy, cupti.simIsTracing()]") == [True, 0]
    assert kernel.value("tracing_at_start") == [0, 0]


@pytest.mark.usefixtures("needs_torch")
def test_a_wrapped_start_that_outlives_its_trace_or_process_only_passes_the_call_on(sim):
    @sim.run
    def _():
        import ctypes
        import os

        import torch

        from tests.simulated import user

        user.use_device()
        cupti, module = ctypes.CDLL("libcupti.so.13"), torch.autograd.profiler
        module._prepare_profiler = lambda *given, **named: (
            (given, named) if named else cupti.simIsTracing()
        )
        with dx.record(trace=True):
            assert module._prepare_profiler(1, two=2) == ((1,), {"two": 2})
        with dx.record(trace=True):
            kept = module._prepare_profiler
            if (child := os.fork()) == 0:
                os._exit(kept())
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
            module._prepare_profiler = theirs = lambda: kept()
        assert module._prepare_profiler is theirs
        with dx.record(trace=True) as r:
            assert kept() == 1
        assert "Another profiler" not in repr(r)


@pytest.mark.usefixtures("needs_torch")
def test_a_profiler_is_held_up_neither_by_queued_work_nor_by_the_closing_wait(sim):
    @sim.run
    def _():
        import ctypes
        import threading

        import torch

        from devexplorer.query.profile import tracing
        from tests.simulated import user

        tracing._PATIENCE_SECONDS = 10**6
        user.use_device()
        cupti, module, seen = ctypes.CDLL("libcupti.so.13"), torch.autograd.profiler, []
        module._prepare_profiler = lambda: seen.append(cupti.simIsTracing())
        later = threading.Timer(1, lambda: module._prepare_profiler())
        for start in (lambda: module._prepare_profiler(), later.start):
            with dx.record(trace=True) as r:
                user.run_on_stream(7, 0, 0, b"short")
                user.run_on_stream(7, 0, 10**9, b"endless")
                start()
            assert list(r.trace.name) == ["short"]
            assert "Another profiler started" in repr(r)
            assert "1 kernels or copies had not ended" in repr(r)
        later.join()
        assert seen == [0, 0]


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
    assert "Another profiler started" in kernel.value("repr(r)")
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
    kernel.run("Cupti.may_have_served_torch = lambda _: False  # on Arm it cannot tell")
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


def test_an_abandoned_trace_leaves_no_count_of_dropped_records_behind(sim):
    @sim.run
    def _():
        import ctypes

        import pytest

        from devexplorer.query.profile import other_profilers
        from tests.simulated import user

        user.use_device()
        cupti = ctypes.CDLL("libcupti.so.13")
        with pytest.MonkeyPatch.context() as patch, dx.record(trace=True, max_records=10) as r:
            cupti.simRunMany(700_000)
            patch.setattr(other_profilers, "running", lambda: "torch.profiler")
        assert "Another profiler started" in repr(r)
        with dx.record(trace=True) as r:
            cupti.simRunMany(5)
        assert len(r.trace) == 5
        assert "dropped" not in repr(r)


def test_a_profiler_that_starts_inside_a_trace_may_free_its_buffers(sim):
    @sim.configure(MALLOC_PERTURB_=170).run
    def _():
        import ctypes

        from devexplorer.query.profile import tracing
        from tests.simulated import user

        tracing._PATIENCE_SECONDS = 0.1
        user.use_device()
        cupti = ctypes.CDLL("libcupti.so.13")
        with dx.record(trace=True) as r:
            cupti.simRunMany(2000)
            cupti.simStartProfiler()
            cupti.simRunMany(2000)
            cupti.simStopProfiler()
        assert "Another profiler started" in repr(r)
        assert 0 < len(r.trace) < 2000
        assert set(r.trace.name) == {"k"}
        with dx.record(trace=True) as r:
            cupti.simRunMany(5)
        assert len(r.trace) == 5


def test_a_trace_does_not_wait_for_what_torchs_profiler_has_taken(sim):
    @sim.run
    def _():
        import ctypes

        from devexplorer.query.profile import tracing
        from tests.simulated import user

        tracing._PATIENCE_SECONDS = 10**6
        user.use_device()
        cupti = ctypes.CDLL("libcupti.so.13")
        with dx.record(trace=True) as r:
            cupti.simRunMany(5)
            cupti.simSpeedUpClock(3), cupti.simStartProfiler(), cupti.simStopProfiler()
        assert "Another profiler started" in repr(r)
        assert not cupti.simIsTracing()


@pytest.mark.usefixtures("needs_torch")
def test_a_running_torch_profiler_is_left_alone(sim):
    @sim.configure(KINETO_LOG_LEVEL=9).run
    def _():
        import warnings

        import pytest
        import torch

        warnings.simplefilter("ignore")
        with (
            torch.autograd.profiler.profile(),
            pytest.raises(dx.DevExplorerError, match=r"torch\.profiler"),
        ):
            dx.record(trace=True).__enter__()
        with dx.record(trace=True) as r:
            pass
        assert r.trace.empty


@pytest.mark.usefixtures("needs_torch")
def test_a_scheduled_torch_profiler_counts_from_its_warm_up(sim):
    @sim.configure(KINETO_LOG_LEVEL=9).run
    def _():
        import warnings

        import pytest
        import torch

        warnings.simplefilter("ignore")
        profile = torch.profiler.profile(
            schedule=torch.profiler.schedule(wait=0, warmup=2, active=1)
        )
        profile.start()
        with pytest.raises(dx.DevExplorerError, match=r"torch\.profiler"):
            dx.record(trace=True).__enter__()
        profile.stop()
        with dx.record(trace=True) as r:
            pass
        assert "Another profiler" not in repr(r)
