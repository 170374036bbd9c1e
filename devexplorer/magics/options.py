"""The words after a magic, and errors that leave the user's last traceback alone."""

import argparse
import keyword
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from IPython.core.error import UsageError

import devexplorer as dx


class Option(NamedTuple):
    """A flag, unless it has a `value` to name. A name without dashes takes any number of words."""

    name: str
    summary: str
    value: str | None = None
    convert: Callable[[str], object] = str
    short: str | None = None

    def usage(self) -> str:
        if not self.name.startswith("-"):
            return f"[{self.value}...]"
        return f"[{' '.join(filter(None, (self.short or self.name, self.value)))}]"


def usage(options: Sequence[Option]) -> str:
    return " ".join(option.usage() for option in options)


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, options: Sequence[Option]) -> None:
        super().__init__(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
        self._written = f"{command} {usage(options)}"
        for option in options:
            names = [option.name, *filter(None, [option.short])]
            if not option.name.startswith("-"):
                self.add_argument(option.name, nargs="*")
            elif option.value:
                self.add_argument(*names, type=option.convert)
            else:
                self.add_argument(*names, action="store_true")

    def parse(self, line: str) -> dict[str, Any]:
        """Only the options that were given."""
        return vars(self.parse_args(split(without_comment(line), self._written)))

    def variable(self, name: str | None) -> str | None:
        if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
            self.error(f"{name!r} is not a variable's name")
        return name

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. Write: {self._written}")


def split(line: str, written: str) -> list[str]:
    try:
        return shlex.split(line, posix=os.name == "posix")
    except ValueError as error:
        raise UsageError(f"{error}. Write: {written}") from None


def without_comment(line: str) -> str:
    return re.sub(r"""(^|\s)#[^'"]*$""", "", line)


@contextmanager
def user_errors() -> Iterator[None]:
    """No traceback: IPython would store it in place of the one that the user is debugging."""
    try:
        yield
    except dx.DevExplorerError as error:
        from devexplorer.render.text import printable_lines

        raise UsageError(printable_lines(str(error))) from None
