"""Traces on a real CUPTI, alone and beside the frameworks' own profilers."""

import threading

import pytest

import devexplorer as dx

pytestmark = pytest.mark.gpu


@pytest.mark.alone
def test_a_trace_agrees_with_events_before_and_after_torchs_profiler(kernel):
    @kernel.run
    def _():
        import warnings

        import cupy
        import torch

        warnings.simplefilter("ignore")
        first, second = torch.cuda.Stream(), torch.cuda.Stream()
        third = cupy.cuda.Stream(non_blocking=True)
        source = (
            'extern "C" __global__ void nap(long n) { for (long t = clock64(); clock64() - t <'
            " n;); }"
        )
        nap = cupy.RawKernel(source, "nap")

        def work():
            timers = {}
            for name, stream, cycles in (("first", first, 4e7), ("second", second, 8e7)):
                with torch.cuda.stream(stream):
                    ends = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
                    ends[0].record(), torch.cuda._sleep(int(cycles)), ends[1].record()
                timers[name] = lambda ends=ends: ends[0].elapsed_time(ends[1])
            with third:
                marks = [cupy.cuda.Event(), cupy.cuda.Event()]
                marks[0].record(), nap((1,), (1,), (cupy.int64(6e7),)), marks[1].record()
            return timers | {"third": lambda: cupy.cuda.get_elapsed_time(*marks)}

        def check(r, timers):
            torch.cuda.synchronize()
            lanes = r.lanes.set_index("stream").kernel_seconds
            assert set(lanes.index) == {"first", "second", "third"}
            for name, milliseconds in timers.items():
                print(name, lanes[name] * 1000, milliseconds())
                assert abs(lanes[name] * 1000 / milliseconds() - 1) < 0.1
            assert "spin_kernel(long)" in r.top_kernels.name[0]

        work(), torch.cuda.synchronize()
        activities = [torch.profiler.ProfilerActivity.CUDA]  # noqa: F841

    for _ in range(2):
        kernel.run("%%gpu --trace -o r\ntimers = work()")
        print(kernel.run("check(r, timers)").stdout)
        kernel.run("profile = torch.profiler.profile(activities=activities); profile.start();")
        assert "torch.profiler" in kernel.attempt("%%gpu --trace\nwork()").stderr
        kernel.run("work(); torch.cuda.synchronize(); profile.stop()")
        assert kernel.value("sum(event.device_time > 1e4 for event in profile.events())") == 3

    @kernel.run
    def _():
        import torch

        pageable = torch.ones(2**22)
        pinned, graph = pageable.pin_memory(), torch.cuda.CUDAGraph()
        with dx.record(trace=True) as r:
            x = pageable.cuda()
            pinned.cuda()
            with torch.cuda.graph(graph):
                x += 1
            graph.replay()
        copies = r.trace.query("kind == 'copy' and bytes == 2**24")
        assert list(copies.pageable) == [True, False]
        assert x[0].item() == 2


def test_tracing_survives_launches_under_the_gil_and_an_interrupt(kernel, folder):
    (folder / "storm.c").write_text(
        """#include <stddef.h>
        int cuMemsetD8Async(void *, char, size_t, void *);
        void storm(void *memory, int count) { while (count--) cuMemsetD8Async(memory, 1, 8, 0); }"""
    )
    kernel.run(f"!cc -shared -fPIC -o storm.so {folder}/storm.c")

    @kernel.run
    def _():
        import ctypes
        import threading

        import torch

        x = torch.ones(64, device="cuda")
        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)

        def storm(count):
            ctypes.PyDLL("./storm.so").storm(ctypes.c_void_p(x.data_ptr()), count)

        beside = threading.Thread(target=lambda: [x.add_(1) for _ in range(30_000)])
        with dx.record(trace=True, max_records=10**6) as r:
            beside.start()
            for _ in range(3):
                storm(40_000)
            beside.join()
        assert r.trace.kind.value_counts().to_dict() == {"memset": 120_000, "kernel": 30_000}
        with dx.record(trace=True, max_records=1000) as r:  # more than its buffers can hold
            storm(1_000_000)
        assert r._machine.profile.trace.dropped == 999_000

    threading.Timer(1.5, kernel.manager.interrupt_kernel).start()
    outputs = kernel.attempt("%%gpu --trace\nfor _ in range(100): storm(50_000)")
    assert "KeyboardInterrupt" in outputs.error
    assert outputs.stderr == ""


def test_a_trace_outlives_its_kernels_module_and_a_profiler_that_tears_cupti_down(kernel):
    @kernel.run
    def _():
        import gc
        import os
        import time
        import warnings

        import cupy
        import torch

        from devexplorer.query.profile import other_profilers

        warnings.simplefilter("ignore")
        x = torch.ones(8, device="cuda")
        with dx.record(trace=True) as r:
            module = cupy.cuda.function.Module()
            source = 'extern "C" __global__ void short_lived() {}'
            module.load(cupy.cuda.compiler.compile_using_nvrtc(source)[0])
            module.get_function("short_lived")((1,), (1,), ())
            torch.cuda.synchronize()
            del module
            gc.collect()
        assert list(r.trace.name) == ["short_lived"]
        os.environ["TEARDOWN_CUPTI"] = "1"
        for _ in range(2):
            with dx.record(trace=True) as r:
                other_profilers.unwrap()  # as when the cell imports torch itself
                for _ in range(5000):
                    x.add_(1)
                with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
                    x.add_(1)
                time.sleep(0.5)
                x.add_(1).sum().item()
            assert all(name.startswith(("void ", "copy", "mem")) for name in r.trace.name)
        assert x[0].item() == 10_005


def test_traces_start_and_end_while_other_threads_launch(kernel):
    @kernel.run
    def _():
        import threading
        import time

        import torch

        x, ended = torch.ones(64, device="cuda").add_(1), threading.Event()

        def launch():
            while not ended.is_set():
                x.add_(1)

        for _ in range(2):
            threading.Thread(target=launch).start()
        for _ in range(10):
            with dx.record(trace=True) as r:
                time.sleep(0.05)
            assert len(r.trace) > 0
            assert not r._machine.profile.trace.disturbed
        ended.set()


def test_an_interrupt_of_the_closing_wait_keeps_the_trace(kernel):
    kernel.run("import torch; x = torch.ones(64, device='cuda').add_(1); torch.cuda._sleep(1)")
    kernel.run("%%gpu --trace\npass")  # so that nothing is left to load
    threading.Timer(2, kernel.manager.interrupt_kernel).start()
    outputs = kernel.attempt("%%gpu --trace -o r\nx.add_(1); torch.cuda._sleep(15 * 10**9)")
    assert "KeyboardInterrupt" in outputs.error
    assert kernel.value("len(r.trace)") == 1
    assert kernel.value("r._machine.profile.trace.unfinished") == 1


def _with_torch():
    import warnings

    import torch

    warnings.simplefilter("ignore")
    x = torch.ones(64, device="cuda").add_(1)

    def work(count):
        for _ in range(count):
            x.add_(1)
        torch.cuda.synchronize()

    def start():
        profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
        return profile.__enter__()

    def kernels_seen(profile):
        profile.stop()
        return sum(event.device_type.name == "CUDA" for event in profile.events())


def _with_jax():
    import pathlib
    import tempfile

    import jax

    step, x = jax.jit(jax.numpy.sin), jax.numpy.ones(64)

    def work(count):
        jax.block_until_ready([step(x) for _ in range(count)])

    def start():
        jax.profiler.start_trace(folder := tempfile.mkdtemp(dir="."))
        return pathlib.Path(folder)

    def kernels_seen(folder):
        jax.profiler.stop_trace()
        data = jax.profiler.ProfileData.from_file(str(*folder.rglob("*.xplane.pb")))
        lines = [line for plane in data.planes if "GPU" in plane.name for line in plane.lines]
        return sum(len(list(line.events)) for line in lines if "Stream" in line.name)


@pytest.mark.parametrize(("framework", "setting_up"), [("torch", _with_torch), ("jax", _with_jax)])
def test_a_profiler_started_in_a_trace_and_the_trace_both_keep_their_kernels(
    framework, setting_up, kernel
):
    pytest.importorskip(framework)
    kernel.run(setting_up)
    kernel.run("work(1)")
    for inside, after in 2 * [("seen = kernels_seen(p)", ""), ("", "seen = kernels_seen(p)")]:
        kernel.run(f"%%gpu --trace -o r\nwork(1000); p = start(); work(50)\n{inside}")
        kernel.run(after or "pass")
        assert kernel.value("[len(r.trace), r.trace.name.nunique(), seen]") == [1000, 1, 50]
        assert kernel.value("r._machine.profile.trace.disturbed")
        kernel.run("%%gpu --trace -o r\nwork(7)")
        assert kernel.value("len(r.trace)") == 7
        assert not kernel.value("r._machine.profile.trace.disturbed")


@pytest.mark.alone  # how many kernels have ended by then depends on who else has the GPU
def test_a_trace_survives_jaxs_profiler_when_the_cell_imports_jax(start_kernel):
    """Nothing gives notice of it then. It frees the buffers that are out, and finalises CUPTI."""
    pytest.importorskip("jax")
    kernel = start_kernel(MALLOC_PERTURB_="170", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    kernel.run("from devexplorer.query.profile import tracing; tracing._MAX_WAIT_SECONDS = 1")
    kernel.run("recording = dx.record(trace=True).__enter__()")
    kernel.run(_with_jax)
    kernel.run("work(3000); p = start(); work(50); seen = kernels_seen(p)")
    kernel.run("recording.__exit__(None, None, None)")
    assert kernel.value("seen") == 50
    assert kernel.value("recording._machine.profile.trace.disturbed")
    name, calls = kernel.value("recording.top_kernels[['name', 'calls']].values[0].tolist()")
    assert "sin" in name
    assert 2500 < calls <= 3000
    kernel.run("with dx.record(trace=True) as r: work(7)")
    assert kernel.value("len(r.trace)") == 7
