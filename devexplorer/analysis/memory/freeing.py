"""The steps that free the memory that variables hold, for a finding's fix and for `%gpu free`.

Detaching a loss, or a value that the failed code computes again, cannot lose work, so it is
runnable code. Everything else is a suggested edit.
"""

from collections.abc import Iterable, Sequence

from devexplorer.analysis.steps import Edit, Fix, FixStep, Magic, Note, Run, as_cell
from devexplorer.model.failure import CONTAINERS, Form, Group, ResultOwner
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
# The `grad_fn` test skips parameters, which `detach_` would freeze.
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
    """The start of a sentence, such as "`a`, `b` hold"."""
    return f"{some(names, _MOST_NAMED)} {'holds' if len(names) == 1 else 'hold'}"


def mostly(group: Group) -> str:
    return "" if group.role == "other" else f" (mostly {PLURALS[group.role]})"


def free_owners(owners: Iterable[ResultOwner], least_bytes: float) -> Fix:
    """Detach their graphs, and suggest deleting any owner that would still hold `least_bytes`."""
    detaching: list[FixStep] = []
    choices: list[FixStep] = []
    for owner in (owner for owner in owners if owner.function is None):
        path = owner.expression or as_typed(owner.path, owner.variable)
        codes = _DETACH_VIEWS if owner.has_views else _DETACH
        is_detached = owner.keeps_graph and owner.form in codes and is_path(path)
        if is_detached:
            code = _with_imports(codes[owner.form].format(path))
            if _is_safe_to_detach(owner):
                detaching.append(Run(code))
            else:
                text = f"If you will not backpropagate through `{owner.path}`, free its graph:"
                choices.append(Edit(text, code))
        rest = owner.bytes - owner.graph_bytes * is_detached
        if rest >= least_bytes or not is_detached:
            choices.append(_removal(owner, path, rest, is_detached=is_detached))
    note = Note("This frees the autograd graphs. The values stay, but you cannot backpropagate:")
    return [note, *detaching, *choices] if detaching else choices


def _is_safe_to_detach(owner: ResultOwner) -> bool:
    """Later code may backpropagate through other tensors, and would silently stop learning."""
    if owner.has_views and owner.form != "arrays":  # it would replace a variable or a record
        return False
    are_losses = owner.bytes and owner.bytes - owner.graph_bytes <= _LOSS_BYTES * owner.arrays
    return owner.use != "read" if owner.use else bool(are_losses)


def _with_imports(code: str) -> str:
    uses = {"sys": "sys.modules[", "torch": "torch.utils."}
    return "".join(f"import {name}\n" for name, sign in uses.items() if sign in code) + code


def _removal(owner: ResultOwner, path: str, held: int, *, is_detached: bool) -> Edit:
    amount = size(held) + (" even after detaching" if is_detached else "")
    what = f"holds {amount if held else 'the same autograd graph'}"
    is_fixed = owner.form == "other" and owner.path != owner.variable  # as a tuple's item is
    if is_fixed or not is_path(path):
        return Edit(f"`{owner.path}` {what}. If you no longer need it, remove that reference.")
    if owner.form in CONTAINERS:
        code = f"{path}.{'cache_clear' if owner.form == 'cache' else 'clear'}()"
    else:
        code = f"del {path}" if owner.path == owner.variable else f"{path} = None"
    return Edit(f"`{owner.path}` {what}. If you no longer need it, run:", _with_imports(code))


def delete(group: Group, *, is_host: bool = False) -> Edit:
    """Suggest deleting the variables. Say what that frees, and warn about a model's only copy."""
    names = [f"`{name}`" for name in group.variables]
    text = f"{holds(names)} {size(group.bytes)}{mostly(group)}."
    if group.weight_bytes:
        text += " This includes the only copy of a model's weights: save them first if needed."
    free = as_cell([free_magic(is_host=is_host, with_models=group.is_in_outputs)])
    code = _with_imports(f"del {', '.join(group.expressions)}\n{free}")
    which = names[0] if len(names) == 1 else "these variables"
    return Edit(f"{text} If you no longer need {which}, run:", code)
