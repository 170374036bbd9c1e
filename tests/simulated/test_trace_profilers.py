"""`dx.record(trace=True)` beside other profilers, on the simulated CUPTI."""

import pytest

import devexplorer as dx


@pytest.mark.usefixtures("needs_torch")
def test_a_wrapped_start_that_outlives_its_trace_or_process_only_passes_the_call_on(sim):
    @sim.run
    def _():
        import ctypes
        import os

        import torch

        from tests.support.simulated import user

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
        assert not r._machine.profile.trace.disturbed


@pytest.mark.usefixtures("needs_torch")
def test_a_profiler_is_held_up_neither_by_queued_work_nor_by_the_closing_wait(sim):
    @sim.run
    def _():
        import ctypes
        import threading

        import torch

        from devexplorer.query.profile import tracing
        from tests.support.simulated import user

        tracing._MAX_WAIT_SECONDS = 10**6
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
            assert r._machine.profile.trace.disturbed
            assert r._machine.profile.trace.unfinished == 1
        later.join()
        assert seen == [0, 0]


def test_an_abandoned_trace_leaves_no_count_of_dropped_records_behind(sim):
    @sim.run
    def _():
        import ctypes

        import pytest

        from devexplorer.query.profile import other_profilers
        from tests.support.simulated import user

        user.use_device()
        cupti = ctypes.CDLL("libcupti.so.13")
        with pytest.MonkeyPatch.context() as patch, dx.record(trace=True, max_records=10) as r:
            cupti.simRunMany(700_000)
            patch.setattr(other_profilers, "running", lambda: "torch.profiler")
        assert r._machine.profile.trace.disturbed
        with dx.record(trace=True) as r:
            cupti.simRunMany(5)
        assert len(r.trace) == 5
        assert "dropped" not in repr(r)


def test_a_profiler_that_starts_inside_a_trace_may_free_its_buffers(sim):
    @sim.configure(MALLOC_PERTURB_=170).run
    def _():
        import ctypes

        from devexplorer.query.profile import tracing
        from tests.support.simulated import user

        tracing._MAX_WAIT_SECONDS = 0.1
        user.use_device()
        cupti = ctypes.CDLL("libcupti.so.13")
        with dx.record(trace=True) as r:
            cupti.simRunMany(2000)
            cupti.simStartProfiler()
            cupti.simRunMany(2000)
            cupti.simStopProfiler()
        assert r._machine.profile.trace.disturbed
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
        from tests.support.simulated import user

        tracing._MAX_WAIT_SECONDS = 10**6
        user.use_device()
        cupti = ctypes.CDLL("libcupti.so.13")
        with dx.record(trace=True) as r:
            cupti.simRunMany(5)
            cupti.simSpeedUpClock(3), cupti.simStartProfiler(), cupti.simStopProfiler()
        assert r._machine.profile.trace.disturbed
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
        assert not r._machine.profile.trace.disturbed


def test_a_profiler_that_takes_over_unnoticed_leaves_the_lines_their_wall_time(sim):
    @sim.run
    def _():
        import ctypes
        import time

        from devexplorer.query.profile import tracing
        from tests.support.simulated import user

        tracing._MAX_WAIT_SECONDS = 0.1
        user.use_device()
        cupti = ctypes.CDLL("libcupti.so.13")
        with dx.record(lines=True) as r:
            user.Queue().launch(1e-3)
            cupti.simStartProfiler(), time.sleep(0.2), cupti.simStopProfiler()
        assert r.lines.wall_seconds.max() >= 0.2
        assert r.lines.idle_seconds.isna().all()
        assert "CUPTI" in repr(r)
