"""accelerate's `notebook_launcher`, after a cell has done what must wait for the launch."""

import pytest

from tests.support.network import loopback_only
from tests.support.notebook import prose

TRAIN = """
%load_ext devexplorer
import os, pathlib, torch
from accelerate import notebook_launcher

def train():
    model, x = torch.nn.Linear(4, 1, device={device!r}), torch.ones(2, 4, device={device!r})
    optimizer, before = torch.optim.SGD(model.parameters(), 0.1), model(x).sum().item()
    model(x).sum().backward(); optimizer.step()
    has_learned = model(x).sum().item() < before
    pathlib.Path(f"rank{{os.environ['LOCAL_RANK']}}").write_text(str(has_learned))
"""
LAUNCH = "notebook_launcher(train, num_processes=2)"
LOADER = """
class Numbers(torch.utils.data.Dataset):
    def __len__(self): return 2
    def __getitem__(self, n): return n
numbers = [int(n) for n in torch.utils.data.DataLoader(Numbers(), num_workers=1)]
"""


def follow(start_kernel, mistake, device):
    """The ranks' store listens on every address, so the kernels have only loopback."""
    pytest.importorskip("accelerate")
    if (prefix := loopback_only()) is None:
        pytest.skip("needs a network namespace")
    kernel = start_kernel(prefix=prefix)
    kernel.run(f"{TRAIN.format(device=device)}\n{mistake}")
    assert "[bad-fork, needs a restart]" in kernel.attempt(LAUNCH).shown("text/plain")[0]
    fix = kernel.value("dx.doctor()[0].fix")
    assert "restart" in prose(fix)
    assert "Accelerator" in prose(fix)
    kernel.run(f"{fix}\n{LOADER}")
    assert kernel.value("numbers") == [0, 1]
    kernel.stop()

    kernel = start_kernel(prefix=prefix)
    kernel.run(TRAIN.format(device=device))
    kernel.run(LAUNCH)
    assert kernel.value("[open(f'rank{n}').read() for n in range(2)]") == ["True", "True"]
