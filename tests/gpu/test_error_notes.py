"""The notes under real errors, each followed as printed."""

import re

import pytest

from tests.support import launcher_case, mismatch_cases
from tests.support.notebook import edit
from tests.support.samples import write

pytestmark = pytest.mark.gpu
LOUD = "[f.code for f in dx.doctor() if f.severity != 'info']"
SET_UP = "import torch\nfrom torch import nn\nscores = torch.ones(4, 10, device='cuda')"
BAD_LABEL = "loss = nn.functional.cross_entropy(scores, torch.tensor([0, 1, 2, 10]).cuda())"
DATA = """
import torch

class OnTheGpu(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return torch.ones(2, device="cuda").cpu()
"""


def test_a_device_mismatch(kernel):
    for case in mismatch_cases.CASES.values():
        mismatch_cases.follow(kernel, case)


def test_a_bad_label(start_kernel):
    kernel = start_kernel()
    kernel.run("%load_ext devexplorer")
    kernel.run(SET_UP)
    kernel.run(BAD_LABEL)
    kernel.run("unrelated = 1")
    (note,) = kernel.attempt("loss.item()").shown("text/plain")
    assert "[sticky-error" in note
    assert re.findall(r"cell\s+(\d+)", note)[-2:] == ["4", "3"]
    fix = kernel.value("dx.doctor()[0].fix")
    kernel.stop()

    kernel = start_kernel()
    kernel.run(fix)
    kernel.run(SET_UP)
    assert "device-side assert" in kernel.attempt(BAD_LABEL).error


def test_cuda_in_a_forked_worker(kernel, folder):
    write(folder, {"on_the_gpu.py": DATA})
    kernel.run(f"import sys; sys.path.append({str(folder)!r})")
    kernel.run("import multiprocessing; multiprocessing.set_start_method('fork');")
    kernel.run("import torch, on_the_gpu\ntorch.ones(2).cuda();")
    loading = "batches = list(torch.utils.data.DataLoader(on_the_gpu.OnTheGpu(), num_workers=1))"
    (note,) = kernel.attempt(loading, "loading").shown("text/plain")
    assert "[bad-fork]" in note
    assert re.search(r"cell\s+5,", note)
    argument = edit(kernel.value("dx.doctor()[0].fix"), "DataLoader").removeprefix("DataLoader(")
    kernel.run(loading.replace("num_workers=1)", f"num_workers=1, {argument}"), "loading")
    assert kernel.value(LOUD) == []


def test_a_launch_after_cuda_has_started(start_kernel):
    launcher_case.follow(start_kernel, "x = torch.ones(1, device='cuda')", "cuda")
