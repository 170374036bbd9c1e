"""The out-of-memory errors that need a whole GPU: other processes, pools, limits and fragments."""

import os
import re
import subprocess
import sys

import pytest

from tests.gpu import smi
from tests.support import simulated
from tests.support.kernel import kernel_in_new_folder
from tests.support.notebook import Notebook, has_line, next_step, prose
from tests.support.training_cases import WholeCardCases

pytestmark = [pytest.mark.gpu, pytest.mark.alone]
HOLD = """
import sys
from cuda.bindings import driver
driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
print(int(driver.cuMemAlloc(int(sys.argv[1]))[0]), flush=True)
input()
"""


@pytest.fixture(scope="module")
def shared_kernel(real_gpu):
    with kernel_in_new_folder(lambda _folder: simulated.with_our_path(os.environ)) as kernel:
        yield kernel


@pytest.fixture
def notebook(shared_kernel):
    notebook = Notebook(shared_kernel)
    notebook.clear()
    yield notebook
    notebook.clear()


@pytest.fixture
def neighbour(notebook):
    started = []

    def end(finding):
        assert re.search(r"\$ kill (\d+)", finding.fix)[1] == str(started[0].pid)
        notebook.run(f"!kill {started[0].pid}")
        started[0].wait()

    def take(share):
        command = [sys.executable, "-c", HOLD, str(int(share * notebook.value("CARD")))]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert started[0].stdout.readline() == b"0\n"
        return end

    yield take
    for process in started:
        process.kill()
        process.communicate()


class TestOnTheGpu(WholeCardCases):
    def test_results_that_stay_on_the_gpu(self, notebook):
        notebook.run("data = block(0.93); outs = []")
        loop = "for _ in range(9): outs.append(block(0.01){}); len(data)"
        finding = notebook.fail(loop.format(""))
        assert finding.code == "oom-leak"
        notebook.follow(finding.fix)
        notebook.choose(finding.fix, "outs.clear()")
        notebook.run(loop.format(".cpu()"))

    def test_another_framework_s_cache(self, notebook):
        notebook.run("import cupy; cupy.empty(int(0.6 * CARD), 'u1');")
        for cell in ("block(0.6);", "cupy.empty(int(0.6 * CARD), 'u1');"):
            finding = notebook.fail(cell)
            assert finding.code == "oom-other-framework"
            notebook.follow(finding.fix)
            notebook.run(cell)

    def test_memory_of_no_known_allocator(self, notebook):
        notebook.run(
            "from cuda.bindings import driver; raw = driver.cuMemAlloc(int(0.6 * CARD))[1]"
        )
        finding = notebook.fail("block(0.6);")
        notebook.run("driver.cuMemFree(raw)")
        assert finding.code == "out-of-memory"
        assert "allocator" in finding.evidence
        notebook.follow(finding.fix)
        notebook.run("block(0.6);")

    @pytest.mark.parametrize(
        ("pinned", "asked", "name"),
        [(0.8, 0.3, "pieces"), (0.023, 0.025, "pieces"), (0.8, 0.3, "globals()['run.pieces']")],
    )
    def test_fragmentation(self, notebook, pinned, asked, name):
        """In the second, neither the cache nor what is free covers the request, but both do."""
        notebook.run(f"data = block(1 - {pinned} - {asked / 2}); block({pinned}); {name} = []")
        notebook.run(
            f"for _ in range(8): {name} += [block({pinned / 8.1}), block(2**21 / CARD).fill_(7)]"
        )
        notebook.run(f"del {name}[::2]")
        finding = notebook.fail(cell := f"len(data), len({name}), len(block({asked}))")
        assert finding.code == "oom-fragmented"
        assert name in finding.evidence
        try:
            notebook.follow(finding.fix)
            assert has_line(prose(finding.fix), f"`{name}`", "CPU")
            moving = f"{name}[:] = [piece.{{}}() for piece in {name}]"
            notebook.run(f"{moving.format('cpu')}\n%gpu free\n{moving.format('cuda')}")
            notebook.run(cell)
            assert (
                notebook.value(f"[piece.is_cuda and int(piece[0]) for piece in {name}]") == [7] * 8
            )
        finally:
            notebook.run(re.search(r".*expandable.*", finding.fix)[0].replace("True", "False"))


def test_jax_s_limit_and_its_pool(start_kernel):
    pytest.importorskip("jax")

    def restart(kernel, fix):
        kernel.stop()
        kernel = start_kernel()
        kernel.run(f"%load_ext devexplorer\n{fix}\nimport jax")
        return kernel

    total = int(smi.query("memory.total")[0]["memory.total"]) * 2**20
    large = f"jax.numpy.empty({int(total * 0.8) // 4}).block_until_ready().delete()"
    half = f"torch.empty({total // 2}, dtype=torch.uint8, device='cuda');"
    kernel = start_kernel()
    kernel.run("%load_ext devexplorer\nimport jax, torch; jax.numpy.ones(1);")
    assert "PREALLOCATE=false" in next_step(kernel.run("%gpu free").stdout)
    findings = []
    for cell in (large, half):
        assert kernel.attempt(cell).error
        findings.append(Notebook(kernel).first_finding())
    assert [finding.code for finding in findings] == ["oom-capped", "oom-other-framework"]
    kernel = restart(kernel, findings[0].fix)
    kernel.run(large)
    restart(kernel, findings[1].fix).run(f"import torch; jax.numpy.ones(1); {half}")
