"""A fix's steps, written for a terminal: a POSIX shell, or on Windows PowerShell."""

import sys

from devexplorer.analysis import steps
from devexplorer.analysis.doctor.commands import quoted
from devexplorer.model.records import Machine
from devexplorer.model.text import printable

_IN_PYTHON = "# In your Python code or notebook:"
# In two steps, since a failure would leave an empty value, which hides or shows every GPU.
_PICK = "{python} -c 'import devexplorer as dx; print(*dx.pick())'"
_MAGICS = {
    "": "devexplorer",
    "demo": "devexplorer --demo {rest}",
    "doctor": "devexplorer doctor {rest}",
    "measure": '{python} -c "import devexplorer as dx; print(dx.measure())"',
    "pick": f"gpu=$({_PICK}) && export CUDA_VISIBLE_DEVICES=$gpu",
}
_MAGICS_ON_WINDOWS = _MAGICS | {
    "pick": "$gpu = " + _PICK + "; if ($gpu) {{ $env:CUDA_VISIBLE_DEVICES = $gpu }}"
}


def as_script(fix: steps.Fix, machine: Machine) -> str:
    """The fix as a script. Steps that a shell cannot run become comments."""
    lines: list[str] = []
    was_python = False
    for step in fix:
        command = as_command(step, machine)
        is_python = command is None and not isinstance(
            step, steps.Note | steps.Edit | steps.Restart
        )
        if is_python:
            lines += [_IN_PYTHON] * (not was_python)
            lines += map(steps.indented_comment, steps.cell_lines(step))
        else:
            lines += steps.cell_lines(step) if command is None else [command]
        was_python = is_python
    return "\n".join(lines)


def as_command(step: steps.FixStep, machine: Machine) -> str | None:
    """The step as a command for the machine's shell, if there is one."""
    match step:
        case steps.Shell(command) | steps.Terminal(command):
            return printable(command)
        case steps.Pip(arguments, python):
            return f"{python or _python(machine)} -m pip {arguments}"
        case steps.SetVariable(name, value):
            return _set_variable(machine, name, value)
        case steps.Magic(arguments):
            name, _, rest = arguments.partition(" ")
            template = (_MAGICS_ON_WINDOWS if machine.is_windows() else _MAGICS).get(name)
            return template and template.format(python=_python(machine), rest=rest).strip()
    return None


def _python(machine: Machine) -> str:
    is_here = machine.source.kind == "live" and not machine.source.file
    python = quoted(machine, sys.executable) if is_here else "python"
    is_taken_for_text = machine.is_windows() and python.startswith("'")  # by PowerShell
    return f"& {python}" if is_taken_for_text else python


def _set_variable(machine: Machine, name: str, value: str | None) -> str:
    if value is None:
        return f"Remove-Item Env:{name}" if machine.is_windows() else f"unset {name}"
    word = quoted(machine, value)
    if machine.is_windows():
        return f"$env:{name} = " + (word if word.startswith("'") else f"'{word}'")
    return f"export {name}={word}"
