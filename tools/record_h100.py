"""Records the h100 demo: `python tools/record_h100.py OUT.json`, on an H100 with PyTorch."""

import subprocess
import sys
import time
from dataclasses import replace

import torch

import devexplorer as dx
from devexplorer.api.snapshot import machine_of
from devexplorer.model.records import Source
from devexplorer.model.setup import Setup

SECONDS = 48
NEIGHBOUR = "import torch; x = torch.ones(6 * 2**28, device='cuda'); print(flush=True); input()"
STAND_INS = {
    "uuid": "GPU-b1a2c3d4-0e5f-4a6b-8c7d-9e0f1a2b3c4d",
    "serial_number": "0000000000000",
}

neighbour = subprocess.Popen(
    [sys.executable, "-c", NEIGHBOUR], stdin=subprocess.PIPE, stdout=subprocess.PIPE
)
neighbour.stdout.readline()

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

history = explorer.snapshot()
explorer.close()
with torch.no_grad():
    first_row = model(staged[:16384].cuda())[0]
for _ in range(8):
    train_step(32768)
last = dx.snapshot()
neighbour.communicate(b"\n")


def moved(library):
    _, in_pip, rest = library.path.rpartition("/site-packages/")
    folder = "/opt/env/lib/site-packages" if in_pip else "/usr/lib"
    return replace(library, path=f"{folder}/{rest if in_pip else rest.rpartition('/')[2]}")


def anonymised():
    machine = machine_of(last)
    description = "Recorded on a real H100 while PyTorch trained on several streams."
    commands = {"this kernel": "python train.py", "this machine": "python serve.py"}
    return replace(
        machine,
        source=Source("recorded", "h100", f"{description} Identifiers are replaced."),
        hosts=tuple(
            replace(host, name="demo-h100", selected_uuids=(STAND_INS["uuid"],))
            for host in machine.hosts
        ),
        devices=tuple(
            replace(d, host="demo-h100", uuid=STAND_INS["uuid"]) for d in machine.devices
        ),
        properties=tuple(
            replace(p, value=STAND_INS.get(p.name, p.value)) for p in machine.properties
        ),
        processes=tuple(
            replace(p, user="demo", command=commands[p.origin]) for p in machine.processes
        ),
        setup=Setup(python="/opt/env/bin/python"),
        libraries=tuple(map(moved, machine.libraries)),
        driver_files=tuple(map(moved, machine.driver_files)),
        samples=(*machine_of(history).samples, *machine.samples),
    )


dx.Snapshot(anonymised()).save(sys.argv[1])
