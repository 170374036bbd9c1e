"""The code that makes variables let go of memory, for a finding's fix and for `%gpu free`."""

from collections.abc import Iterable

from devexplorer.model.failure import Keeper
from devexplorer.model.memory import Role

FREE = "%gpu free"
JAX_GROWTH = "%env XLA_PYTHON_CLIENT_PREALLOCATE=false"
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
    """Lines that free what these keep. Values stay, unless the failed code has no need of them."""
    names, lines = [], []
    for keeper in (keeper for keeper in keepers if keeper.function is None):
        is_needed = keeper.use in ("read", "collected")
        if keeper.path == keeper.variable and keeper.form in ("array", "other") and not is_needed:
            names.append(keeper.variable)
        else:
            lines.append(_in_place(keeper))
    return [*lines, f"del {', '.join(dict.fromkeys(names))}"] if names else lines


def is_mostly_graphs(keeper: Keeper) -> bool:
    return keeper.keeps_graph and 2 * keeper.graph_bytes >= keeper.bytes


def _in_place(keeper: Keeper) -> str:
    path = keeper.path
    calls = ".detach()" if is_mostly_graphs(keeper) else ".detach().cpu()"
    if keeper.framework == "torch" and keeper.form == "array":
        return f"{path} = {path}{calls}"
    if keeper.framework == "torch" and keeper.form == "arrays":
        return f"{path}[:] = [t{calls} for t in {path}]"
    if keeper.form in ("arrays", "container"):
        return f"{path}.clear()  # this discards its entries, so first copy what you need"
    return f"# Remove the reference {path}."
