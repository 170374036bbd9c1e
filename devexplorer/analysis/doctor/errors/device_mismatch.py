"""The finding for tensors on different devices, when the kernel knows which."""

from devexplorer.analysis.doctor.finding import Finding
from devexplorer.analysis.doctor.fixes import LOAD_WEIGHTS
from devexplorer.analysis.steps import Edit, Fix
from devexplorer.model.gpu_errors import GpuError, Stray
from devexplorer.model.units import some
from devexplorer.model.variable_paths import is_path

_MOVES = {
    "array": "{path} = {path}.to({target!r})",
    "weight": "{path}.data = {path}.data.to({target!r})",  # so that its optimizer keeps it
    "layer": "{path}.to({target!r})",
}


def device_mismatch(error: GpuError) -> Finding:
    first, names = error.strays[0], [stray.path for stray in error.strays]
    cell = "the cell" if error.cell is None else f"cell {error.cell}"
    where = f"{first.function}()" if first.function else cell
    them = "them" if len(names) > 1 else "it"
    evidence = f"Line {first.line} of {where} uses {them} with tensors on {first.target}."
    if any(stray.is_attribute for stray in error.strays):
        evidence += (
            " A model's .to() and .cuda() miss plain attributes, lists and dicts: use"
            " register_buffer, nn.ModuleList or nn.ModuleDict."
        )
    return Finding(
        "device-mismatch",
        "error",
        f"{some(names, 3)} {'are' if len(names) > 1 else 'is'} on {first.place}, and the rest is on"
        f" {first.target}",
        evidence,
        _fix(error.strays, where),
    )


def _fix(strays: tuple[Stray, ...], where: str) -> Fix:
    """Each move is an edit: it rebinds a variable, and the GPU may have no room for it."""
    first = strays[0]
    if first.place == "meta":
        return LOAD_WEIGHTS
    movable = [stray for stray in strays if stray.form in _MOVES and is_path(stray.path)]
    moves = "\n".join(_MOVES[s.form].format(path=s.path, target=s.target) for s in movable)
    return [
        *[Edit(f"In {where}, add this above line {first.line}:", moves)] * bool(moves),
        *(
            Edit(f"Make {stray.path} again, with each tensor .to({stray.target!r}).")
            for stray in strays
            if stray not in movable
        ),
    ]
