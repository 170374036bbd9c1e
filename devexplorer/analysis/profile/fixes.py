"""What to do about each way of losing time."""

from devexplorer.analysis.steps import Edit, Fix, Note, Restart, Run
from devexplorer.model.training import FLAX_NNX, LIBRARIES

ANY = ""
_KEEP_THE_LOSS = Edit("In place of losses.append(float(loss)), write:", "losses.append(loss)")
# For each fix: its opening, and then what is particular to a framework or a training library.
_FIXES: dict[str, dict[str, Fix]] = {
    "input": {
        ANY: [
            Edit("Prepare the next batch while the GPU works on this one, or all of them first."),
            Edit("If this is logging or saving, do it less often."),
        ],
        "torch": [
            Edit("For a DataLoader:", "num_workers=8, persistent_workers=True, pin_memory=True")
        ],
    },
    "read": {
        ANY: [Edit("Keep the values on the GPU, and read them once, after the loop.")],
        "torch": [
            Edit("In place of total += loss.item(), write:", "total += loss.detach()"),
            Note('If a library waits, torch.cuda.set_sync_debug_mode("error") shows where.'),
        ],
        "cupy": [Edit("In place of total += float(x.sum()), write:", "total += x.sum()")],
        "jax": [_KEEP_THE_LOSS],
    },
    "read elements": {
        ANY: [
            Edit(
                "Work on the whole array at once, and read the result once:",
                "total = x.sum().item()  # or: values = x.tolist()",
            )
        ],
        "jax": [_KEEP_THE_LOSS],
    },
    "write": {
        ANY: [Edit("Copy from pinned memory without waiting, or move the data before the loop.")],
        "torch": [
            Edit(
                "Call x.pin_memory() once, or give the DataLoader pin_memory=True. Then write:",
                'x.to("cuda", non_blocking=True)',
            )
        ],
        "cupy": [Edit("Fill a pinned array, and reuse it:", "cupyx.empty_pinned(shape, dtype)")],
    },
    "read pageable": {
        ANY: [
            Edit("Copy back less, or into pinned memory that you allocate once, before the loop.")
        ],
        "torch": [
            Edit("Write:", "out = torch.empty_like(x, device='cpu', pin_memory=True); out.copy_(x)")
        ],
        "cupy": [Edit("Write:", "out = cupyx.empty_like_pinned(x); x.get(out=out)")],
    },
    "wait": {
        ANY: [
            Edit(
                "Synchronize once, after the loop. Emptying an allocator's cache synchronizes too."
            )
        ],
    },
    "launch": {
        ANY: [
            Edit(
                "Give each launch more work: use a larger batch, or one call for the whole array."
            ),
            Edit("Or replay the launches as one CUDA graph."),
        ],
        "torch": [
            Edit(
                "For a step of fixed shapes:", 'step = torch.compile(step, mode="reduce-overhead")'
            )
        ],
        "jax": [
            Edit(
                "Compile the whole step. It must return all that it updates: jax.jit loses changes"
                " to its arguments, so a Flax NNX model needs nnx.jit.",
                "step = jax.jit(step)",
            )
        ],
        FLAX_NNX: [
            Edit(
                "Compile the whole step, and give it the model and the optimizer as arguments:",
                LIBRARIES[FLAX_NNX].edits["compile"],
            )
        ],
    },
    "replay": {
        ANY: [
            Note(
                "It replays a CUDA graph already. Timing may slow each replay: check with %%time."
            ),
            Edit("Then give each replay more work: a larger batch, or several steps."),
        ],
    },
    "fp32": {
        ANY: [
            Edit(
                "Allow TF32, which keeps fp32's range and about three decimal digits, or use bf16."
            )
        ],
        "torch": [Edit("Before the step:", 'torch.set_float32_matmul_precision("high")')],
        "cupy": [Edit("Restart the kernel, and before importing cupy run:", "%env CUPY_TF32=1")],
    },
    "fp32 before Ampere": {
        ANY: [Note("This GPU's tensor cores need fp16.")],
        "torch": [Edit('Run the forward pass under torch.autocast("cuda"), with a GradScaler.')],
    },
    "loading": {
        ANY: [
            Note(
                "Run the cell again, with the same model and functions, to time the steady state."
            ),
            Edit(
                "If this comes back, something is compiled anew: keep shapes fixed, and compile"
                " outside the cell."
            ),
        ],
    },
    "one-off": {ANY: [Edit("Move this work to a cell of its own, and keep its result.")]},
    "first pass": {
        ANY: [
            Edit(
                "Workers start, and libraries choose their kernels, only once. Make the loader and"
                " the model in an earlier cell, and run this one again to time the steady state."
            )
        ],
    },
    "CPU loop": {
        ANY: [
            Note("If this was meant to run on the GPU, %gpu where NAME tells where a model is."),
            Edit("Otherwise move it to a cell of its own, and keep its result."),
        ],
    },
    "queued": {
        ANY: [
            Edit("End the cell by waiting for each GPU, so that any timer counts all of its work.")
        ],
        "torch": [Run("import torch; torch.cuda.synchronize()")],
        "cupy": [Run("import cupy; cupy.cuda.Device().synchronize()")],
        "jax": [Run("import jax; jax.block_until_ready(jax.live_arrays());")],
    },
    "shared": {
        ANY: [
            Restart(
                "Wait for that work to end, or restart the kernel on a free GPU, which %gpu pick"
                " chooses."
            )
        ],
    },
}


def fix(name: str, libraries: list[str]) -> Fix:
    """A fix, with the steps of those of these frameworks and training libraries that have any."""
    by_library = _FIXES[name]
    if FLAX_NNX in by_library and FLAX_NNX in libraries:  # its step replaces JAX's
        libraries = [each for each in libraries if each != "jax"]
    return [step for each in (ANY, *libraries) for step in by_library.get(each, ())]
