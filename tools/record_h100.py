"""Records the h100 demo: `python tools/record_h100.py OUT.json`, on an H100 with PyTorch."""

import subprocess
import sys
import time
from dataclasses import replace

import torch
from anonymise import anonymised

import devexplorer as dx
from devexplorer.api.snapshot import machine_of
from devexplorer.query.profile.cell_watch import WATCH

SECONDS = 48
NEIGHBOR = "import torch; x = torch.ones(6 * 2**28, device='cuda'); print(flush=True); input()"
CELLS = (
    "x = torch.ones(2**26, device='cuda')",
    "history = []",
    *["history.append(x * 2)", "total = x.sum().item()"] * 5,
    "history.clear()",
    "del x; torch.cuda.empty_cache()",
)

transfers = machine_of(dx.measure()).transfers
WATCH.start()
for number, cell in enumerate(CELLS, 1):
    exec(cell)
    WATCH.after_cell(number, cell)
WATCH.stop()

neighbor = subprocess.Popen(
    [sys.executable, "-c", NEIGHBOR], stdin=subprocess.PIPE, stdout=subprocess.PIPE
)
neighbor.stdout.readline()

compute = torch.cuda.Stream(priority=-1)
streams = {"upload": torch.cuda.Stream(), "download": torch.cuda.Stream()}
model = torch.nn.Sequential(
    *(torch.nn.Linear(8192, 8192, device="cuda", dtype=torch.bfloat16) for _ in range(24))
)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-6)
staged = torch.randn(32768, 8192, dtype=torch.bfloat16).pin_memory()


def train_step(rows):
    with torch.cuda.stream(streams["upload"]):
        batch = staged[:rows].to("cuda", non_blocking=True)
    compute.wait_stream(streams["upload"])
    with torch.cuda.stream(compute):
        batch.record_stream(compute)
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


explorer = dx.explore()
start = time.monotonic()
while (elapsed := time.monotonic() - start) < SECONDS:
    phase = elapsed % 24
    if phase < 3:  # between epochs
        torch.cuda.empty_cache()
        time.sleep(0.2)
        continue
    starved = phase < 11
    train_step(4096 if starved else 32768)
    compute.synchronize()
    time.sleep(0.03 if starved else 0)

samples = machine_of(explorer.snapshot()).samples
explorer.close()
with torch.no_grad():
    first_row = model(staged[:16384].cuda())[0]
for _ in range(8):
    train_step(32768)
last = machine_of(dx.snapshot())
neighbor.communicate(b"\n")

machine = replace(
    last, samples=(*samples, *last.samples), transfers=transfers, cells=tuple(WATCH.runs)
)
description = "while PyTorch trained on several streams. Identifiers are replaced."
dx.Snapshot(anonymised(machine, "h100", description)).save(sys.argv[1])
