"""Time by line on a real, otherwise idle GPU: each finding is planted, found and cured.

With SAVE_EVENTS set to a folder, they also write the files that tests/data/events holds.
"""

import importlib.metadata
import os
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import devexplorer as dx
from tests.support import flax_case, simulated
from tests.support.kernel import kernel_in_new_folder
from tests.support.slow_cases import CASES, HEALTHY, NEIGHBOUR, SET_UP

pytestmark = [pytest.mark.gpu, pytest.mark.alone]


@pytest.fixture(scope="module")
def notebook(real_gpu):
    """One for all the cases, since building the models takes longer than any of them."""
    variables = simulated.with_our_path(os.environ) | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with kernel_in_new_folder(lambda _folder: variables) as kernel:
        kernel.run(f"%load_ext devexplorer\nimport devexplorer as dx, dataclasses\n{SET_UP}")
        yield kernel


def record(kernel, cell, name=None):
    if name and (folder := os.environ.get("SAVE_EVENTS")):
        path = os.path.abspath(f"{folder}/{name.replace(' ', '-')}.json.xz")
        kernel.run(f"from tests.support.recorded_events import save_next; save_next({path!r})")
    report = kernel.run(f"%%gpu --lines -o r\n{cell}").shown("text/plain")[-1]
    print(report.partition("\n\nGPU0: ")[0])
    findings = kernel.value("list(map(dataclasses.asdict, r.findings))")
    sources = kernel.value("r.lines[['file', 'line', 'source']].to_numpy().tolist()")
    source = {(file, line): text for file, line, text in sources}
    return SimpleNamespace(
        findings=[SimpleNamespace(**f, source=source[f["file"], f["line"]]) for f in findings],
        codes=[finding["code"] for finding in findings],
        seconds=kernel.value("r.lines.wall_seconds.sum()"),
        report=report,
    )


@contextmanager
def busy_neighbour():
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield process.pid
        finally:
            process.kill()


def test_a_healthy_loop_is_told_so(notebook):
    healthy = record(notebook, HEALTHY, "healthy")
    assert healthy.codes == []
    assert healthy.report.startswith("GPU-bound")
    for kind in ("matmuls", "attention", "elementwise"):
        assert kind in healthy.report
    convolving = record(notebook, "x = images.cuda()\nfor _ in range(9): features(x)")
    assert "convolutions" in convolving.report


def test_a_shared_gpu(notebook):
    with busy_neighbour() as pid:
        shared = record(notebook, HEALTHY, "shared")
        plain = notebook.run("%%gpu\ntime.sleep(1.5)").shown("text/plain")[-1]
    assert f"(PID {pid})" in plain
    assert shared.codes[0] == "shared-gpu"
    assert str(pid) in shared.findings[0].summary
    assert "backward" in shared.findings[0].source
    alone = record(notebook, HEALTHY)
    assert alone.codes == []
    assert alone.seconds < shared.seconds * 0.75


@pytest.mark.parametrize("name", CASES)
def test_a_planted_case_is_found_first_and_its_fix_works(name, notebook):
    case = CASES[name]
    notebook.run(case.before or "pass")
    slow = record(notebook, case.slow, name)
    finding = slow.findings[case.rank]
    assert finding.code == case.code
    assert case.blamed in finding.source
    assert case.change in finding.fix
    fixed = record(notebook, case.fixed.replace("{fix}", finding.fix), f"{name} fixed")
    if case.code == "queued-work":
        assert fixed.seconds == pytest.approx(slow.seconds + finding.seconds, rel=0.25)
    else:
        assert fixed.seconds < 0.9 * slow.seconds
    left = sum(each.seconds for each in fixed.findings if each.code == case.code)
    assert left <= case.remains * finding.seconds / 3


def test_an_nnx_step_is_compiled_with_nnx_and_still_learns(notebook):
    """After the cases of plain JAX, since it imports Flax."""
    pytest.importorskip("flax")
    notebook.run(flax_case.SET_UP.replace("def step", "kept_step = step\ndef step"))
    finding = record(notebook, flax_case.LOOP).findings[0]
    assert finding.code == "launch-bound"
    flax_case.follow(notebook, finding.fix)
    notebook.run("step = kept_step")


def test_gpu_time_by_line_is_that_of_cuda_events(notebook):
    notebook.run("marks = [torch.cuda.Event(enable_timing=True) for _ in range(4)]")
    record(
        notebook,
        "torch.cuda._sleep(10**8); marks[0].record()\n"  # so that the GPU never waits for Python
        "with torch.autocast('cuda', torch.bfloat16): loss = gpt(tokens, labels=tokens).loss\n"
        "marks[1].record(); loss.backward()\n"
        "marks[2].record(); optimizer.step()\n"
        "marks[3].record(); optimizer.zero_grad(); del loss; torch.cuda.synchronize()",
    )
    ours = notebook.value("r.lines.set_index('line').gpu_seconds[[3, 4, 5]].tolist()")
    events = notebook.value("[a.elapsed_time(b) / 1000 for a, b in zip(marks, marks[1:])]")
    print(ours, events)
    assert ours == pytest.approx(events, rel=0.1)


def test_lines_combine_with_memory_and_a_trace_and_leave_torchs_profiler_whole(notebook):
    notebook.run(f"%%gpu --lines --memory --trace -o r\n{HEALTHY}")
    assert notebook.value("[r.lines.launches.sum() == len(r.trace), len(r.peak) > 3]") == [1, 1]
    assert "default stream" in notebook.run("%gpu").shown("text/html")[-1].split("last trace")[1]

    @notebook.run
    def _():
        import torch

        x = torch.ones(8, device="cuda")
        with torch.profiler.profile() as profile:
            x.add_(1), torch.cuda.Event().record(), torch.cuda.synchronize()
        assert {"cudaLaunchKernel", "cudaEventRecordWithFlags"} <= {
            e.name for e in profile.events()
        }

    assert record(notebook, HEALTHY).codes == []  # on the clock that torch left behind
    assert notebook.value("r.lines.set_index('source').launches['loss.backward()']") > 1000


def test_plain_recordings_see_queued_work_and_children(kernel):
    kernel.run("import sys, cupy; a = cupy.ones((8192, 8192)); (a @ a).sum().item()")
    kernel.run("%%gpu -o r\nfor _ in range(60): b = a @ a")
    assert kernel.value("[[f.code, f.severity] for f in r.findings]") == [
        ["queued-work", "warning"]
    ]
    kernel.run("%%gpu -o r\n" + kernel.value("r.findings[0].fix"))
    assert kernel.value("len(r.findings)") == 0
    child = "import cupy, time; x = cupy.ones(2**28); time.sleep(0.5)"
    kernel.run(f"%%gpu -o r\n!{{sys.executable}} -c '{child}'")
    assert 2 < kernel.value("r.summary.value['GPU0', 'children_peak_memory_bytes']") / 2**30 < 3


def test_cuda_12s_cupti(kernel):
    try:
        files = importlib.metadata.files("nvidia-cuda-cupti-cu12")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs the trace-cu12 extra")
    (library,) = (file.locate() for file in files if file.name == "libcupti.so.12")
    kernel.run(f"import ctypes; ctypes.CDLL({str(library)!r})")  # as torch for CUDA 12 does

    @kernel.run
    def _():
        from pathlib import Path

        import cupy

        x = cupy.ones(2**28)
        x += 1
        marks = [cupy.cuda.Event(), cupy.cuda.Event()]
        with dx.record(lines=True, trace=True) as r:
            marks[0].record()
            for _ in range(100):
                x += 1
            marks[1].record(), marks[1].synchronize()
        assert "libcupti.so.13" not in Path("/proc/self/maps").read_text()
        row = r.lines.set_index("source").loc["x += 1"]
        assert (row.launches, len(r.trace)) == (100, 100)
        assert abs(row.gpu_seconds * 1000 / cupy.cuda.get_elapsed_time(*marks) - 1) < 0.1
        assert r.readings["GPU0"].verdict == "memory-bound"
