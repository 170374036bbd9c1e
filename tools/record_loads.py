"""Makes the bundled recordings: `python tools/record_loads.py FOLDER`, with PyTorch and CuPy."""

import sys
import time

import cupy
import torch
from anonymise import save_recording

import devexplorer as dx

a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
b = a @ a
pageable = torch.randn(2048, 8192, dtype=torch.bfloat16)
pinned = pageable.pin_memory()
compute, upload = torch.cuda.Stream(), torch.cuda.Stream()
side = cupy.cuda.Stream(non_blocking=True)
signal = cupy.ones(2**24, dtype="complex64")
cached = []


def repeat(step, seconds=3):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        step()
        torch.cuda.synchronize()


def starved_step():
    time.sleep(0.03)
    batch = pageable.cuda()
    cached.append(batch)
    for _ in range(16):
        batch = batch @ a


def overlap():
    for _ in range(4):
        with torch.cuda.stream(upload):
            batch = pinned.to("cuda", non_blocking=True)
        compute.wait_stream(upload)
        with torch.cuda.stream(compute):
            batch.record_stream(compute)
            torch.relu(batch @ a) @ a
        with side:
            cupy.fft.fft(signal)
    with torch.cuda.stream(upload):
        pageable.to("cuda")
    torch.cuda.synchronize()


LOADS = {
    "spin": ("while one thread spun.", lambda: repeat(lambda: torch.cuda._sleep(10**9))),
    "matmul": (
        "while it multiplied bf16 matrices.",
        lambda: repeat(lambda: [torch.mm(a, a, out=b) for _ in range(100)]),
    ),
    "copy": (
        "while it copied a tensor.",
        lambda: repeat(lambda: [b.copy_(a) for _ in range(1000)]),
    ),
    "training": (
        "with a slow data loader, and batches that are kept.",
        lambda: repeat(starved_step, 4),
    ),
    "streams": ("with two PyTorch streams and one of CuPy.", overlap),
}

overlap()  # loads the kernels
for name, (description, load) in LOADS.items():
    time.sleep(1.5)  # lets the averaged power settle
    with dx.record(trace=name == "streams") as recording:
        load()
    print(recording)
    save_recording(recording, name, description, sys.argv[1])
