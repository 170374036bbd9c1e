"""Makes the bundled recording "peak": `python tools/record_peak.py FOLDER`, with transformers."""

import sys

import torch
from anonymise import save_recording
from transformers import GPT2Config, GPT2LMHeadModel

import devexplorer as dx

model = GPT2LMHeadModel(GPT2Config(use_cache=False)).cuda()
optimizer = torch.optim.AdamW(model.parameters())


def train(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        tokens = torch.randint(50_000, (8, 1024), device="cuda")
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        torch.cuda.synchronize()


train(1)
with dx.record(memory=True) as recording:
    train(3)
print(recording)
save_recording(recording, "peak", "over three training steps of GPT-2.", sys.argv[1])
