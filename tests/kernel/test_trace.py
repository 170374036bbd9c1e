"""`%%gpu --trace`, on the simulated CUPTI."""

import threading

import pytest


def test_an_interrupt_of_the_closing_wait_stops_the_cell_and_keeps_the_trace(sim, start_kernel):
    kernel = start_kernel(sim)
    kernel.run("%load_ext devexplorer\nfrom tests.support.simulated import user\nuser.use_device()")
    kernel.run("%%gpu --trace\npass")  # so that nothing is left to load
    work = "user.run_on_stream(7, 0, 1, b'short'); user.run_on_stream(7, 0, 10**9, b'endless')"
    for cell in (f"%%gpu --trace -o r\n{work}", f"with dx.record(trace=True) as r: {work}"):
        kernel.run("r = None")
        threading.Timer(3, kernel.manager.interrupt_kernel).start()
        assert "KeyboardInterrupt" in kernel.attempt(cell).error
        assert kernel.value("list(r.trace.name)") == ["short"]
        assert "interrupted" in kernel.value("repr(r)")


@pytest.mark.parametrize(
    ("setting_up", "message"),
    [
        ("dx.record(trace=True).__enter__()", "while another devexplorer trace is running"),
        (
            "import ctypes; ctypes.CDLL('libcupti.so.13').cuptiSubscribe(0, 0, 0)",
            "while another profiler",
        ),
        ("%env CUDA_INJECTION64_PATH=/nsight.so", "such as Nsight"),
        (
            "simulated.set_faults('35 cuptiActivityEnable 1')",
            "cuptiActivityEnable gave CUPTI_ERROR",
        ),
    ],
)
def test_a_refusal_names_the_cause_and_runs_nothing(setting_up, message, sim, start_kernel):
    kernel = start_kernel(sim)
    kernel.run(f"%load_ext devexplorer\n{setting_up}")
    outputs = kernel.attempt("%%gpu --trace\nprint('ran')")
    assert message in outputs.stderr
    assert outputs.stdout == ""
    tracing = kernel.value("__import__('ctypes').CDLL('libcupti.so.13').simIsTracing()")
    assert tracing == ("devexplorer" in message)
