"""transformers' and Lightning's trainers, on models that are sized from the GPU's memory."""

import logging
from contextlib import redirect_stdout

import lightning
import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader

from tests.support.training import CARD, DEVICE, SCALE, WIDTH, inputs, learns

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
transformers.logging.set_verbosity_error()
_QUIET = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "output_dir": "out"}


def deep_llama(share):
    """A Llama whose weights are this share of the GPU."""
    hidden = 2 * WIDTH
    config = transformers.LlamaConfig(
        vocab_size=16,
        hidden_size=hidden,
        intermediate_size=8 * hidden,
        num_hidden_layers=round(share * CARD / (28 * hidden**2 * 4 * SCALE)),
        num_attention_heads=4,
    )
    with torch.device(DEVICE):
        return transformers.LlamaForCausalLM(config)


def rows(count, length):
    """A tokenized dataset, in which each text is the same."""
    ids = [3 + n % 5 for n in range(length)]
    return [{"input_ids": list(ids), "labels": list(ids)} for _ in range(count)]


def arguments_in(edit, call):
    """The arguments that an edit of a fix gives to this call."""
    (line,) = (line for line in edit.splitlines() if line.startswith(f"{call}("))
    return eval(line, {call: dict})


def hf_trainer(model, data, hooks=None, **arguments):
    arguments = {
        "max_steps": 2,
        "learning_rate": 1e-5,
        "per_device_train_batch_size": 1,
    } | arguments
    arguments = transformers.TrainingArguments(**_QUIET, **arguments, dataloader_pin_memory=False)
    return transformers.Trainer(
        model, arguments, train_dataset=data, eval_dataset=data, **hooks or {}
    )


def trainer_learns(trainer):
    ids = torch.tensor([trainer.train_dataset[0]["input_ids"][:8]], device=DEVICE)
    with redirect_stdout(None):
        return learns(lambda: trainer.model(ids, labels=ids).loss, trainer.train)


def text_pipeline(model):
    from tokenizers import Tokenizer, models

    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(16)}, unk_token="w0"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    return transformers.pipeline("text-generation", model=model, tokenizer=tokenizer, device=DEVICE)


class Segmenter(lightning.LightningModule):
    """Small, but its output for `inputs(share)` is that share of the GPU."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(WIDTH, 16), nn.ReLU(), nn.Linear(16, 64 * WIDTH))

    def training_step(self, x, _index):
        return self.net(x).square().mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def loader(count, share, batch_size=1):
    """`count` samples, for each of which a `Segmenter`'s output is this share of the GPU."""
    return DataLoader([inputs(share).cpu()] * count, batch_size)


def lit_trainer(**arguments):
    quiet = ("logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar")
    return lightning.Trainer(max_epochs=1, devices=1, **dict.fromkeys(quiet, False), **arguments)


def lit_learns(module, train):
    x = inputs(0.001)
    return learns(lambda: module.to(DEVICE).net(x).square().mean(), train)
