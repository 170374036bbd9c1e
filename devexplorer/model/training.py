"""For each training library: where it stores its settings, and the code that changes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from devexplorer.model.fields import Keyword, Text

FLAX_NNX = "flax.nnx"
Change = Literal[
    "batch",
    "evaluation batch",
    "checkpointing",
    "lean optimizer",
    "fused AdamW",
    "compile",
    "reduce logits",
    "offload logits",
]


@dataclass(frozen=True, slots=True)
class Trainer:
    """The trainer that ran a failed step, with its settings. Part of the snapshot format."""

    library: Keyword
    is_evaluating: bool = False
    gathered_bytes: int = 0  # of predictions, which its evaluation loop keeps on the GPU
    batch_size: int | None = None
    eval_batch_size: int | None = None
    accumulation_steps: int | None = None
    eval_accumulation_steps: int | None = None
    logits_reducer: Text | None = None


class Library(NamedTuple):
    """A library is in use if one of its `modules` is imported."""

    framework: str
    modules: tuple[str, ...]
    trainer: str | None = None  # a pattern for the full name of its trainer's class
    # For each setting of `Trainer`, its attribute path from the library's trainer.
    settings: Mapping[str, str] = {}
    evaluation_function: str | None = None
    gathered_local: str | None = None  # the local of that function that collects predictions
    edits: Mapping[Change, str] = {}
    moves_to_cpu: tuple[str, str] | None = None  # after an error: the paths to model and optimizers
    fit_function: str | None = None  # outside this function, the optimizers were not on the GPU


# The edits for a plain training loop, and for a library that has no argument for the change.
PLAIN_EDITS: Mapping[Change, str] = {
    "lean optimizer": "torch.optim.Adafactor({model}.parameters())",
    "checkpointing": "x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)",
}
# The functions of accelerate and Lightning that fork a notebook, whatever the start method is.
LAUNCHERS = ("notebook_launcher", "_MultiProcessingLauncher.launch")
# Turns on checkpointing for a transformers model that is trained without a Trainer.
CHECKPOINTING_METHOD = "gradient_checkpointing_enable"
_STRATEGY = "_accelerator_connector.strategy"  # of Lightning's trainer

LIBRARIES = {
    "transformers": Library(
        "torch",
        ("transformers",),
        trainer=r"transformers\.trainer\.Trainer",
        settings={
            "batch_size": "args.per_device_train_batch_size",
            "eval_batch_size": "args.per_device_eval_batch_size",
            "accumulation_steps": "args.gradient_accumulation_steps",
            "eval_accumulation_steps": "args.eval_accumulation_steps",
            "logits_reducer": "preprocess_logits_for_metrics",
        },
        evaluation_function="evaluation_loop",
        gathered_local="all_preds",
        edits={
            "batch": "TrainingArguments(per_device_train_batch_size={batch},"
            " gradient_accumulation_steps={steps})",
            "evaluation batch": "TrainingArguments(per_device_eval_batch_size={batch})",
            "checkpointing": "TrainingArguments(gradient_checkpointing=True)",
            "lean optimizer": 'TrainingArguments(optim="adafactor")',
            "fused AdamW": 'TrainingArguments(optim="adamw_torch_fused")',
            "reduce logits": "Trainer(preprocess_logits_for_metrics=lambda logits, labels:"
            " (logits[0] if isinstance(logits, tuple) else logits).argmax(-1))",
            "offload logits": "TrainingArguments(eval_accumulation_steps=1)",
        },
    ),
    "lightning": Library(
        "torch",
        ("lightning.pytorch", "pytorch_lightning"),
        trainer=r"(lightning\.pytorch|pytorch_lightning)\.trainer\.trainer\.Trainer",
        settings={"accumulation_steps": "accumulate_grad_batches"},
        evaluation_function="_evaluation_step",
        moves_to_cpu=(f"{_STRATEGY}._lightning_module", f"{_STRATEGY}._optimizers"),
        fit_function="_fit_impl",
        edits={
            "batch": "DataLoader(batch_size={batch})\nTrainer(accumulate_grad_batches={steps})",
            "evaluation batch": "DataLoader(batch_size={batch})",
            "lean optimizer": "torch.optim.Adafactor(self.parameters())  # in configure_optimizers",
        },
    ),
    FLAX_NNX: Library("jax", (FLAX_NNX,), edits={"compile": "step = nnx.jit(step)"}),
}


def edit_for(change: Change, trainer: Trainer | None) -> str:
    """The code for a change, in the terms of the library in use, or "" if there is none."""
    library = LIBRARIES.get(trainer.library) if trainer else None
    return {**PLAIN_EDITS, **(library.edits if library else {})}.get(change, "")
