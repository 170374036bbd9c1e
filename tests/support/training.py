"""Models and batches that are sized from the card. A test's kernel imports all of it.

On the host's card a byte counts `SCALE` times, so widths are divided by its square root. On the
small card they are halved.
"""

import sys

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

_host = sys.modules.get("tests.support.host_card")
_small = sys.modules.get("tests.support.small_card")
DEVICE, SCALE, SHRINK = ("cpu", _host.SCALE, 16) if _host else ("cuda", 1, 2 if _small else 1)
if not _small:  # a test may have lowered it
    torch.cuda.set_per_process_memory_fraction(1.0)
CARD = _small.TOTAL - torch.cuda.memory_reserved() if _small else torch.cuda.mem_get_info()[0]
WIDTH, TOKENS = 1024 // SHRINK, 512 // SHRINK
torch.set_float32_matmul_precision("highest" if _host else "high")
torch.manual_seed(0)


def block(share):
    """A tensor of this share of the card."""
    return torch.empty(int(share * CARD) // SCALE, dtype=torch.uint8, device=DEVICE)


def mlp():
    layers = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(32))
    return nn.Sequential(*layers).to(DEVICE)


def inputs(share):
    """A batch for which `mlp`'s forward pass saves this share of the card."""
    return torch.randn(int(share * CARD) // (64 * WIDTH * 4 * SCALE), WIDTH, device=DEVICE)


def heavy(share, device=DEVICE):
    """A model whose weights are this share of the card."""
    width = 8 * WIDTH
    count = round(share * CARD / (width * width * 4 * SCALE))
    return nn.Sequential(*(nn.Linear(width, width, False, device) for _ in range(count)))


def llama(vocabulary=128_256, inner=8192, kv_heads=8):
    """By default 1.2B parameters, or on a 40 GiB card half the layers."""
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=vocabulary // SHRINK,
        hidden_size=2048 // SHRINK,
        intermediate_size=inner // SHRINK,
        num_hidden_layers=16 if CARD > 2**36 else 8,
        num_attention_heads=32 // min(SHRINK, 8),
        num_key_value_heads=kv_heads // min(SHRINK, 8),
        tie_word_embeddings=True,
    )
    with torch.device(DEVICE):
        return LlamaForCausalLM(config)


def tokens(count, length=TOKENS):
    return torch.randint(3, 16, (count, length), device=DEVICE)


def convnet():
    """A ResNet. timm needs torchvision, whose wheel on PyPI does not load beside a CPU torch."""
    if not _host:
        import timm

        return timm.create_model("resnet50").to(DEVICE)
    from transformers import ResNetConfig, ResNetModel

    config = ResNetConfig(embedding_size=16, hidden_sizes=[32, 64, 128], depths=[1, 1, 1])
    model = ResNetModel(config)
    model.register_forward_hook(lambda _model, _inputs, output: output.pooler_output)
    return model


def images(count):
    side = 64 if _host else 224
    return torch.randn(count, 3, side, side, device=DEVICE)


def peak_of(work):
    torch.cuda.reset_peak_memory_stats()
    work()
    return torch.cuda.max_memory_allocated()


def largest(work):
    """The batch at which a line through the peaks of `work(n)` reaches the card's size."""
    low, high = (peak_of(lambda n=n: work(n)) for n in (8, 12))
    return 8 + (CARD - low) * 4 / (high - low)


def learns(loss_of, train):
    """Whether training lowers this loss."""
    with torch.no_grad():
        before = float(loss_of())
    train()
    with torch.no_grad():
        return float(loss_of()) < before


def mlp_learns(model):
    """Whether two steps on a small batch lower its loss, and every weight has a gradient."""
    x, optimizer = inputs(0.001), torch.optim.SGD(model.parameters(), 0.1)

    def train():
        for _ in range(2):
            optimizer.zero_grad()
            model(x).mean().backward()
            optimizer.step()

    has_learned = learns(lambda: model(x).mean(), train)
    return has_learned and all(weight.grad is not None for weight in model.parameters())


def tensors_in(container):
    return [leaf for leaf in tree_leaves(container) if isinstance(leaf, torch.Tensor)]
