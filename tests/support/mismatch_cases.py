"""Tensors left on the CPU, in real models. CI runs them on `two_devices`; tests/gpu, on a GPU."""

import re
from typing import NamedTuple

GPT2 = """
from transformers import BatchEncoding, GPT2Config, GPT2LMHeadModel
model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=99)).to("cuda")
tokens = torch.ones(2, 8, dtype=torch.long)
"""
NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
        self.scale = torch.ones(4)
        self.extras = [nn.Linear(4, 4), nn.Linear(4, 4)]
    def forward(self, x, way=None):
        x = self.body(x)
        if way == "scale":
            return x * self.scale
        for layer in self.extras if way == "extras" else ():
            x = layer(x)
        if way == "noise":
            noise = torch.ones(4)
            return x + noise
        return x
net, x = Net().to("cuda"), torch.ones(2, 4).to("cuda")
"""


class Case(NamedTuple):
    """`name` is how the first misplaced tensor's name begins."""

    set_up: str
    cell: str
    name: str


CASES = {
    "input": Case(NET + "batch = torch.ones(2, 4)", "net(batch).sum().backward()", "batch`"),
    "labels": Case(
        NET + "labels = torch.zeros(2, dtype=torch.long)",
        "loss = nn.functional.cross_entropy(\n    net(x), labels\n)",
        "labels`",
    ),
    "model": Case(NET + "net = Net()", "net(x)", "net"),
    "new head": Case(NET + "net.body[0] = nn.Linear(4, 4)", "net(x)", "net.body[0]"),
    "attribute": Case(NET, "net(x, 'scale')", "net.scale"),
    "plain list": Case(NET, "net(x, 'extras')", "net."),
    "loop": Case(NET, "for batch in torch.ones(3, 2, 4):\n    out = net(batch)", "batch`"),
    "local": Case(NET, "net(x, 'noise')", "noise`"),
    "weight": Case(NET + "bias = nn.Parameter(torch.ones(4))", "net(x) + bias", "bias`"),
    "transformer": Case(
        GPT2 + "batch = BatchEncoding({'input_ids': tokens, 'labels': tokens + 1})",
        "model.transformer.wte(batch['input_ids'])",
        "batch.data['input_ids']",
    ),
}


def follow(kernel, case):
    """Triggers the error and applies the fix. The cell must then run, and the finding must go."""
    kernel.run(f"import torch\nfrom torch import nn\n{case.set_up}")
    outputs = kernel.attempt(case.cell, "failing")
    (note,) = outputs.shown("text/plain")
    assert "device" in outputs.error
    assert note.startswith(f"ERROR: `{case.name}"), note
    assert re.search(r"\bcpu\b.*\bcuda:0 \[device-mismatch\]", note), note
    summary, fix = kernel.value("[(f.summary, f.fix) for f in dx.doctor()][0]")
    assert summary in note
    cell, edit = case.cell, re.match(r"# In (.*), add this above line (\d+):\n", fix)
    moves = [line.removeprefix("#").strip() for line in fix[edit.end() :].splitlines()]
    if not edit[1].startswith("cell"):
        source = f"import torch\nfrom torch import nn\n{case.set_up}"
        kernel.run(_with_lines(source, int(edit[2]), moves))
    elif cell.startswith("for "):
        cell = _with_lines(cell, int(edit[2]), moves)
    else:  # in a cell of their own, they end the finding at once
        kernel.run("\n".join(moves))
        assert "device-mismatch" not in kernel.value("[f.code for f in dx.doctor()]")
    kernel.run(cell, "failing")
    assert "device-mismatch" not in kernel.value("[f.code for f in dx.doctor()]")


def _with_lines(source, number, added):
    lines = source.splitlines()
    indent = re.match(" *", lines[number - 1])[0]
    return "\n".join(
        [*lines[: number - 1], *(indent + line for line in added), *lines[number - 1 :]]
    )
