"""The steps that make up a fix, and how they are written as a notebook cell.

People run a fix without reading it, so a step is code only if it cannot lose work, whatever the
user meant. `render/text/shell.py` writes the same steps for a terminal.
"""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from devexplorer.model.text import printable

_WIDTH = 94


@dataclass(frozen=True, slots=True)
class Note:
    """A comment that explains the next steps, or describes something to do by hand."""

    text: str


@dataclass(frozen=True, slots=True)
class Edit:
    """A suggested change or decision that is left to the user, with the `code` to type."""

    text: str
    code: str = ""


@dataclass(frozen=True, slots=True)
class Restart:
    """A step that stops a process or reboots. Its `command` is always written as a comment."""

    text: str
    command: str = ""


@dataclass(frozen=True, slots=True)
class Run:
    """Python code that does not delete, clear or rebind any of the user's objects."""

    code: str


@dataclass(frozen=True, slots=True)
class SetVariable:
    """Sets an environment variable, or removes it if `value` is None."""

    name: str
    value: str | None


@dataclass(frozen=True, slots=True)
class Magic:
    """A `%gpu` command, given by its arguments."""

    arguments: str = ""


@dataclass(frozen=True, slots=True)
class Shell:
    """A command that a cell can run."""

    command: str


@dataclass(frozen=True, slots=True)
class Pip:
    """A pip command. `python` is the interpreter, quoted for its shell, if a cell can name it."""

    arguments: str
    python: str | None = None


@dataclass(frozen=True, slots=True)
class Terminal:
    """A command that a cell must not run: it needs an administrator, or belongs outside Jupyter."""

    command: str


FixStep = Note | Edit | Restart | Run | SetVariable | Magic | Shell | Pip | Terminal
Fix = Sequence[FixStep]
FREE = Magic("free")


def as_cell(fix: Fix) -> str:
    return "\n".join(line for step in fix for line in cell_lines(step))


def cell_lines(step: FixStep) -> list[str]:
    match step:
        case Note(text):
            return _comment(text)
        case Edit(text, code):
            return [*_comment(text), *map(indented_comment, code.splitlines())]
        case Restart(text, command):
            return [*_comment(text), *(cell_lines(Terminal(command)) if command else ())]
        case Run(code):
            return code.splitlines()
        case SetVariable(name, None):
            return [f"import os; os.environ.pop({name!r}, None);"]
        case SetVariable(name, value):
            # `%env` would expand braces, and end at a newline.
            if re.fullmatch(r"[\w,./:-]*", value or "", re.ASCII):
                return [f"%env {name}={value}"]
            return [f"import os; os.environ[{name!r}] = {value!r}"]
        case Magic(arguments):
            return [f"%gpu {arguments}".strip()]
        case Shell(command):
            return [f"!{command}"]
        case Pip(arguments, python):
            return [f"!{python} -m pip {arguments}" if python else f"%pip {arguments}"]
        case Terminal(command):
            return [f"# $ {printable(command)}"]


def indented_comment(code: str) -> str:
    return f"#     {printable(code)}"


def _comment(text: str) -> list[str]:
    """Wraps text as comments. Nothing that the text quotes can break out of them."""
    lines = textwrap.wrap(printable(text), _WIDTH, break_long_words=False, break_on_hyphens=False)
    return [f"# {line}" for line in lines]
