"""A planted case of each finding about a slow cell, and the same cell after its fix.

The line to blame ends in `# here`. `change` is what the fix says to do, and `{fix}` in `fixed`
stands for the fix as printed. A kernel runs `SET_UP` first.
"""

from typing import NamedTuple

SET_UP = """
import gc, time, torch, timm
from transformers import GPT2Config, GPT2LMHeadModel

gpt = GPT2LMHeadModel(GPT2Config(n_layer=6, use_cache=False)).cuda()
small = GPT2LMHeadModel(GPT2Config(n_layer=4, n_embd=128, n_head=4)).cuda().eval()
resnet = timm.create_model("resnet50").cuda().to(memory_format=torch.channels_last)
with torch.device("cuda"):
    wide = GPT2LMHeadModel(GPT2Config(n_layer=4, n_embd=2048, n_head=16, use_cache=False))
optimizer = torch.optim.AdamW([*gpt.parameters(), *wide.parameters()], fused=True)
tokens = torch.randint(50_000, (32, 1024), device="cuda")
scores, images = torch.rand(12_000, device="cuda"), torch.rand(128, 3, 224, 224)
large = images.repeat(2, 1, 1, 1)
pinned = large.pin_memory()

class Files(torch.utils.data.Dataset):
    def __len__(self):
        return 16 * 16
    def __getitem__(self, index):
        time.sleep(0.008)  # reading
        return torch.randint(50_000, (1024,))

def step(x, amp=True, model=gpt):
    with torch.autocast("cuda", torch.bfloat16, amp):
        loss = model(x, labels=x).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss

@torch.no_grad()
def features(x):
    x = x[:, :, ::2, ::2].contiguous(memory_format=torch.channels_last)
    with torch.autocast("cuda", torch.bfloat16):
        return resnet.forward_features(x)

def generate(count):
    prompts = tokens[:1, :8].repeat(count, 1)
    options = dict(min_new_tokens=32, max_new_tokens=32, do_sample=False, pad_token_id=0)
    return small.generate(prompts, attention_mask=torch.ones_like(prompts), **options)

step(tokens[:24], model=wide), step(tokens), step(tokens[:8], False)
features(images.cuda()), features(large.cuda())
generate(1), generate(4)
step(tokens[:16]), scores[0].item(), scores.sum().item()
gc.collect(), gc.freeze();
"""


class Case(NamedTuple):
    code: str
    slow: str
    change: str
    fixed: str
    before: str = ""
    blamed: str = "# here"
    rank: int = 0  # among the findings
    remains: bool = False  # the fix leaves less of the same limit


_LOADED = "for batch in loader:\n    step(batch.to('cuda', non_blocking=True))\n"
_WAIT = "torch.cuda.synchronize()"
HEALTHY = f"for _ in range(6):\n    step(tokens[:24], model=wide).item()\n{_WAIT}"
CASES = {
    "input": Case(
        "input-bound",
        f"loader = torch.utils.data.DataLoader(Files(), 16)\n{_LOADED}{_WAIT}",
        "num_workers=8, persistent_workers=True, pin_memory=True",
        "loader = torch.utils.data.DataLoader(\n"
        "    Files(), 16, num_workers=8, persistent_workers=True, pin_memory=True\n"
        f")\n{_LOADED}{_WAIT}",
        blamed="# reading",
    ),
    "sync": Case(
        "sync-bound",
        "total = 0\nfor i in range(12_000):\n    total += scores[i].item()  # here",
        "x.sum().item()",
        "total = scores.sum().item()",
    ),
    "sync in a step": Case(
        "sync-bound",
        _SUMMED := "total = 0\nfor _ in range(10):\n    loss = classify(photos)\n"
        f"    total += loss.item()  # here\n    time.sleep(0.02)\n{_WAIT}",
        "total += loss.detach()",
        _SUMMED.replace("loss.item()", "loss.detach()"),
        before="photos = images.cuda().repeat(3, 1, 1, 1).to(memory_format=torch.channels_last)\n"
        "def classify(x):\n    with torch.autocast('cuda', torch.bfloat16):\n"
        "        loss = resnet(x).mean()\n    loss.backward()\n    return loss\n"
        "(classify(photos).detach() + 0).add_(classify(photos).detach()).item()",
        rank=1,  # the sleep is the other cause, and either fix hides it
    ),
    "launch": Case(
        "launch-bound",
        f"for few in many.split(16):\n    features(few)\n{_WAIT}",
        "larger batch",
        f"for half in many.split(1024):\n    features(half)\n{_WAIT}",
        before="many = images.cuda().repeat(16, 1, 1, 1)\n"
        f"features(many[:16]), features(many[:1024]), {_WAIT};",
        blamed="resnet.forward_features",
    ),
    "graphs": Case(
        "launch-bound",
        _SMALL
        := f"with torch.no_grad():\n    for _ in range(300):\n        net(rows)  # here\n{_WAIT}",
        'torch.compile(step, mode="reduce-overhead")',
        _SMALL.replace("net(", "replayed("),
        before="pairs = ((torch.nn.Linear(512, 512), torch.nn.GELU()) for _ in range(24))\n"
        "net, rows = torch.nn.Sequential(*sum(pairs, ())).cuda(), torch.ones(128, 512).cuda()\n"
        "replayed = torch.compile(net, mode='reduce-overhead')\n"
        "with torch.no_grad():\n    for _ in range(4): net(rows), replayed(rows)",
        remains=True,  # on a slow host, a replay takes longer to launch than to run
    ),
    "generate": Case(
        "launch-bound",
        "for _ in range(4):\n    generate(1)",
        "larger batch",
        "generate(4);",
        blamed="small.generate",
        remains=True,
    ),
    "pageable": Case(
        "pageable-copies",
        f"for _ in range(16):\n    x = large.to('cuda')  # here\n    features(x)\n{_WAIT}",
        'x.to("cuda", non_blocking=True)',
        f"for _ in range(16):\n    features(pinned.to('cuda', non_blocking=True))\n{_WAIT}",
    ),
    "fp32": Case(
        "no-tensor-cores",
        _FP32 := f"for _ in range(4):\n    step(tokens[:8], amp=False)\n{_WAIT}",
        'torch.set_float32_matmul_precision("high")',
        f"torch.set_float32_matmul_precision('high')\n{_FP32}\ntorch.set_float32_matmul_precision('highest')",
        blamed="loss.backward()",
    ),
    "compile": Case(
        "warm-up",
        _COMPILED := f"for _ in range(100):\n    y = fused(big)  # here\n{_WAIT}",
        "again",
        _COMPILED,
        before="fused = torch.compile(torch.nn.GELU()); big = torch.rand(2**28, device='cuda')",
    ),
    "queued": Case(
        "queued-work",
        _QUEUED := "for _ in range(200):\n    b = a @ a  # here\n",
        "torch.cuda.synchronize()",
        f"{_QUEUED}{{fix}}",
        before=f"a = torch.randn(8192, 8192, device='cuda').half(); a @ a; {_WAIT}",
    ),
    "cupy": Case(
        "sync-bound",
        "total = 0\nfor row in grid:\n    total += float(row.sum())  # here",
        "x.sum().item()",
        "total = grid.sum().item()",
        before="import cupy; grid = cupy.ones((4000, 256)); grid[0].sum(), grid.sum().item()",
    ),
    "jax": Case(
        "launch-bound",
        _JAX := "for _ in range(150):\n    w = update(w)\nw.block_until_ready();",
        "jax.jit(step)",
        _JAX.replace("update", "compiled"),
        before="import jax\ndef update(w):\n    for _ in range(10):\n"
        "        w = jax.numpy.tanh(w) * 0.5 + w  # here\n    return w\n"
        "compiled = jax.jit(update); w = compiled(update(jax.numpy.ones(2**16)))",
        remains=True,
    ),
    "jax sync": Case(
        "sync-bound",
        "losses = []\nfor _ in range(2000):\n    w, loss = train(w)\n"
        "    losses.append(float(loss))  # here",
        "losses.append(loss)",
        "losses = []\nfor _ in range(2000):\n    w, loss = train(w)\n"
        "    losses.append(loss)\nloss.block_until_ready();",
        before="import jax; train = jax.jit(lambda w: (w * 0.5, w.sum()))\n"
        "w, loss = train(jax.numpy.ones(2**16)); float(loss)",
    ),
    "jax compile": Case(
        "warm-up",
        _JIT := "for _ in range(50):\n    m = square(m)  # here\nm.block_until_ready();",
        "again",
        _JIT,
        before="import jax; square = jax.jit(jax.numpy.linalg.matrix_power, static_argnums=1)\n"
        "from functools import partial; square = partial(square, n=2)\n"
        "m = jax.numpy.zeros((4096, 4096)).block_until_ready()",
    ),
}

NEIGHBOUR = """
import cupy
a = cupy.ones((8192, 8192), "float16")
(a @ a).sum().item()
print(flush=True)
while True:
    [a @ a for _ in range(20)], cupy.cuda.Device().synchronize()
"""
