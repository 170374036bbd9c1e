"""Times the doctor and the extension's work after a cell: `python benchmarks/doctor.py`."""

import statistics
import subprocess
import sys
import timeit

from devexplorer.query.kernel import initialization
from devexplorer.resolver.passive import is_loaded


def report(what, seconds, unit, scale):
    middle, least, most = (scale * f(seconds) for f in (statistics.median, min, max))
    print(f"{what}: {middle:.2f} {unit} ({least:.2f} to {most:.2f})")


def after_cell(state):
    rounds = timeit.repeat(lambda: initialization.after_cell(1, "x = 1", ""), number=1, repeat=1001)
    report(f"after a cell, {state}", sorted(rounds)[50:-50], "ms", 1000)


command = [sys.executable, "-m", "devexplorer", "doctor"]
runs = timeit.repeat(lambda: subprocess.run(command, capture_output=True), number=1, repeat=5)
report("devexplorer doctor", runs, "s", 1)
after_cell("libcuda not loaded")

import torch  # noqa: E402

if torch.cuda.is_available():
    torch.ones(1, device="cuda")
after_cell("torch in use" if is_loaded() else "torch imported")
