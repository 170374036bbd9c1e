"""The finding for tensors on different devices, when the misplaced tensors are known."""

from devexplorer.analysis.doctor.finding import Finding
from devexplorer.analysis.doctor.fixes import LOAD_WEIGHTS
from devexplorer.analysis.steps import Edit, Fix
from devexplorer.model.gpu_errors import GpuError, MisplacedTensor
from devexplorer.model.units import some
from devexplorer.model.variable_paths import is_path

_MOVES = {
    "array": "{path} = {path}.to({target!r})",
    "weight": "{path}.data = {path}.data.to({target!r})",  # so that the optimizer still updates it
    "layer": "{path}.to({target!r})",
}


def device_mismatch(error: GpuError) -> Finding:
    misplaced = error.misplaced
    first, names = misplaced[0], some([f"`{each.path}`" for each in misplaced], 3)
    cell = "the cell" if error.cell is None else f"cell {error.cell}"
    where = f"{first.function}()" if first.function else cell
    evidence = f"Line {first.line} of {where} uses {names} together with tensors on {first.target}."
    if any(each.is_attribute for each in misplaced):
        evidence += (
            " `model.to()` and `model.cuda()` do not move plain attributes, lists or dicts. Use"
            " `register_buffer`, `nn.ModuleList` or `nn.ModuleDict` for them."
        )
    verb = "are" if len(misplaced) > 1 else "is"
    summary = f"{names} {verb} on {first.place}, but the other tensors are on {first.target}"
    return Finding("device-mismatch", "error", summary, evidence, _fix(misplaced, where))


def _fix(misplaced: tuple[MisplacedTensor, ...], where: str) -> Fix:
    """Each move is only suggested: it rebinds a variable, and the tensor may not fit on the GPU."""
    first = misplaced[0]
    if first.place == "meta":
        return LOAD_WEIGHTS
    movable = [each for each in misplaced if each.form in _MOVES and is_path(each.path)]
    moves = "\n".join(_MOVES[m.form].format(path=m.path, target=m.target) for m in movable)
    return [
        *[Edit(f"In {where}, add this above line {first.line}:", moves)] * bool(moves),
        *(
            Edit(f"Create {each.path} again, and call .to({each.target!r}) on each of its tensors.")
            for each in misplaced
            if each not in movable
        ),
    ]
