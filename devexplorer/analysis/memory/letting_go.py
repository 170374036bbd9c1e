"""The code that makes variables let go of memory, for a finding's fix and for `%gpu free`."""

from collections.abc import Iterable

from devexplorer.model.failure import CONTAINERS, Keeper
from devexplorer.model.memory import Role
from devexplorer.model.text import printable
from devexplorer.model.variable_paths import as_typed, is_path

FREE = "%gpu free"
JAX_GROWTH = "%env XLA_PYTHON_CLIENT_PREALLOCATE=false"
_TREE_MAP = "tree_map_only"
_SCALAR_BYTES = 4096  # a loss, or a few
PLURALS: dict[Role, str] = {
    "parameter": "parameters",
    "gradient": "gradients",
    "buffer": "buffers",
    "optimizer state": "optimizer state",
    "kv cache": "KV cache",
    "activation": "activations",
    "other": "other arrays",
}


def let_go(keepers: Iterable[Keeper]) -> list[str]:
    """Lines that free what these keep. No value is lost, but for a loss or what is made anew."""
    deleted, lines = {}, []
    for keeper in (keeper for keeper in keepers if keeper.function is None):
        if _may_be_deleted(keeper):
            deleted[keeper.variable] = keeper.use
        else:
            lines.append(_in_place(keeper))
    if deleted:
        doubt = f"  # if you are done with {'it' if len(deleted) == 1 else 'them'}"
        lines.append(delete(deleted) + doubt * ("unused" in deleted.values()))
    if any(_TREE_MAP in line for line in lines):
        lines.insert(0, f"import torch; from torch.utils._pytree import {_TREE_MAP}")
    return lines


def delete(variables: Iterable[str]) -> str:
    """The statement for it."""
    return f"del {', '.join(as_typed(name, name) for name in variables)}"


def is_mostly_graphs(keeper: Keeper) -> bool:
    return keeper.keeps_graph and 2 * keeper.graph_bytes >= keeper.bytes


def _may_be_deleted(keeper: Keeper) -> bool:
    if keeper.path != keeper.variable or keeper.form not in ("array", "other"):
        return False
    is_result = keeper.form == "array" and keeper.bytes - keeper.graph_bytes > _SCALAR_BYTES
    return keeper.use in ("assigned", "stale") or (keeper.use == "unused" and not is_result)


def _in_place(keeper: Keeper) -> str:
    typed = as_typed(keeper.path, keeper.variable)
    path, is_piling_up = printable(typed), keeper.use in ("collected", "updated")
    calls = ".detach()" + ".cpu()" * (is_piling_up and not is_mostly_graphs(keeper))
    mapped = f"{_TREE_MAP}(torch.Tensor, lambda t: t{calls}, {path})"
    lines = {
        "array": f"{path} = {path}{calls}",
        "arrays": f"{path}[:] = [t{calls} for t in {path}]",
        "list": f"{path}[:] = {mapped}",
        "dict": f"{path}.update({mapped})",
    }
    if keeper.framework == "torch" and keeper.form in lines and is_path(typed):
        return lines[keeper.form]
    if keeper.form in CONTAINERS:
        return f"# Take the numbers that you need from {path}, and then run {path}.clear()."
    return f"# Remove the reference {path}."
