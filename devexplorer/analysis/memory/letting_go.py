"""The steps that make variables let go of memory, for a finding's fix and for `%gpu free`.

To detach a loss, or what the failed code makes again, is code. The rest is the user's choice.
"""

from collections.abc import Iterable, Sequence

from devexplorer.analysis.steps import Edit, Fix, FixStep, Magic, Note, Run, as_cell
from devexplorer.model.failure import CONTAINERS, Form, Group, Keeper
from devexplorer.model.memory import Role
from devexplorer.model.units import size, some
from devexplorer.model.variable_paths import as_typed, is_path

_MOST_NAMED = 3
_LOSS_BYTES = 4096  # one number, or a few
PLURALS: dict[Role, str] = {
    "parameter": "parameters",
    "gradient": "gradients",
    "buffer": "buffers",
    "optimizer state": "optimizer state",
    "kv cache": "KV cache",
    "activation": "activations",
    "other": "other arrays",
}
# The test for a graph spares any parameter among them, which `detach_` would freeze.
_EACH_LEAF = (
    '[t.detach_() for t in torch.utils._pytree.tree_leaves({0}) if getattr(t, "grad_fn", None)];'
)
_DETACH: dict[Form, str] = {
    "array": "{0}.detach_();",
    "arrays": "[t.detach_() for t in {0} if t.grad_fn];",
    "list": _EACH_LEAF,
    "dict": _EACH_LEAF,
    "tuple": _EACH_LEAF,
}
# A view cannot be detached in place: it must be replaced by another view of the same memory.
_MAPPED = (
    "torch.utils._pytree.tree_map_only(torch.Tensor, lambda t: t.detach() if t.grad_fn else t, {0})"
)
_DETACH_VIEWS: dict[Form, str] = {
    "array": "{0} = {0}.detach()",
    "arrays": "{0}[:] = [t.detach() if t.grad_fn else t for t in {0}]",
    "list": f"{{0}}[:] = {_MAPPED}",
    "dict": f"{{0}}.update({_MAPPED})",
}


def free_magic(*, is_host: bool = False, with_models: bool = False) -> Magic:
    return Magic("free" + " cpu" * is_host + " --all" * with_models)


def holds(names: Sequence[str]) -> str:
    """A sentence's start, as "`a`, `b` hold"."""
    return f"{some(names, _MOST_NAMED)} {'holds' if len(names) == 1 else 'hold'}"


def is_mostly_graphs(keeper: Keeper) -> bool:
    return keeper.keeps_graph and 2 * keeper.graph_bytes >= keeper.bytes


def let_go(keepers: Iterable[Keeper], least_bytes: float) -> Fix:
    """Detaches their graphs, and offers to delete what holds `least_bytes` even without them."""
    detaching: list[FixStep] = []
    choices: list[FixStep] = []
    for keeper in (keeper for keeper in keepers if keeper.function is None):
        path, codes = _typed(keeper), _DETACH_VIEWS if keeper.has_views else _DETACH
        is_detached = keeper.keeps_graph and keeper.form in codes and is_path(path)
        if is_detached:
            code = _with_imports(codes[keeper.form].format(path))
            if _is_safe_to_detach(keeper):
                detaching.append(Run(code))
            else:
                text = f"If no gradient has to flow through `{keeper.path}`, this frees its graph:"
                choices.append(Edit(text, code))
        rest = keeper.bytes - keeper.graph_bytes * is_detached
        if rest >= least_bytes or not is_detached:
            choices.append(_removal(keeper, rest, is_detached=is_detached))
    opening = [
        Note("This frees the graphs. The values stay, but no gradient flows through them:")
    ] * bool(detaching)
    return [*opening, *detaching, *choices]


def _is_safe_to_detach(keeper: Keeper) -> bool:
    """Later code may backpropagate through any other tensor, and would silently stop learning."""
    if keeper.has_views and keeper.form != "arrays":  # it would replace a variable or a record
        return False
    are_losses = keeper.bytes and keeper.bytes - keeper.graph_bytes <= _LOSS_BYTES * keeper.arrays
    return keeper.use != "read" if keeper.use else bool(are_losses)


def _typed(keeper: Keeper) -> str:
    return keeper.expression or as_typed(keeper.path, keeper.variable)


def _with_imports(code: str) -> str:
    uses = {"sys": "sys.modules[", "torch": "torch.utils."}
    return "".join(f"import {name}\n" for name, sign in uses.items() if sign in code) + code


def _removal(keeper: Keeper, held: int, *, is_detached: bool) -> Edit:
    path = _typed(keeper)
    what = (
        f"holds {size(held)}{' even without its graph' * is_detached}"
        if held
        else "holds the same graph"
    )
    is_fixed = keeper.form == "other" and keeper.path != keeper.variable  # as a tuple's item is
    if is_fixed or not is_path(path):
        return Edit(f"`{keeper.path}` {what}. If you no longer need it, remove that reference.")
    if keeper.form in CONTAINERS:
        code = f"{path}.{'cache_clear' if keeper.form == 'cache' else 'clear'}()"
    else:
        code = f"del {path}" if keeper.path == keeper.variable else f"{path} = None"
    return Edit(f"`{keeper.path}` {what}. If you no longer need it:", _with_imports(code))


def delete(group: Group, *, is_host: bool = False) -> Edit:
    """It says what the deletion frees, and warns of a model's only copy."""
    is_one = len(group.variables) == 1
    names = [f"`{name}`" for name in group.variables]
    text = f"{holds(names)} {size(group.bytes)}, mostly {PLURALS[group.role]}."
    if group.weight_bytes:
        text += " That includes the only copy of a model's weights, so save any that you need."
    free = as_cell([free_magic(is_host=is_host, with_models=group.is_in_outputs)])
    code = _with_imports(f"del {', '.join(group.expressions)}\n{free}")
    return Edit(f"{text} If you no longer need {'it' if is_one else 'them'}:", code)
