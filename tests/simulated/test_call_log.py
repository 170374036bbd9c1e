"""The simulated driver's log, on which the tests of who calls the driver rely."""

import subprocess
import sys
from collections import Counter

from tests.support import simulated

CALLS = 2000


def test_processes_that_call_at_once_lose_no_line(sim):
    # Of two lengths, so that one written over the other leaves a piece.
    functions = ("cuDriverGetVersion", "cuDeviceGetCount") * 2
    program = f"""
import ctypes, sys
call = ctypes.CDLL({simulated.LIBCUDA!r})[sys.argv[1]]
for _ in range({CALLS}):
    call(ctypes.byref(ctypes.c_int()))
"""
    callers = [
        subprocess.Popen([sys.executable, "-c", program, function], env=sim.environment)
        for function in functions
    ]
    assert [caller.wait(100) for caller in callers] == [0] * len(callers)
    logged = Counter((call.pid, call.function) for call in simulated.calls(sim.folder / "log"))
    assert sorted((function, count) for (_, function), count in logged.items()) == sorted(
        (function, CALLS) for function in functions
    )


def test_a_line_counts_once_it_is_whole(tmp_path):
    (log := tmp_path / "log").write_text("7 8 cuInit\n7 8 cuDevice")
    assert simulated.calls(log) == [(7, 8, "cuInit")]
