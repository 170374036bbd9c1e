"""Parses a magic's arguments, and reports errors without replacing the user's last traceback."""

import argparse
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from IPython.core.error import UsageError

import devexplorer as dx
from devexplorer.model.systems import IS_WINDOWS
from devexplorer.model.variable_paths import is_name

HELP_FLAGS = ("-h", "--help")
VERBATIM = "the rest of the line, as it was typed"


class MagicUsageError(Exception):
    """A mistake in a magic's arguments. Its message is followed by the command's usage."""


class Option(NamedTuple):
    """A flag or a positional argument. It is a switch unless it has a `value` to show."""

    name: str
    help: str
    value: str | None = None
    nargs: str | None = None  # argparse's, or `VERBATIM`
    convert: Callable[[str], object] = str
    short: str | None = None
    choices: tuple[str, ...] = ()
    offers: Callable[[], Iterable[str]] = tuple  # for tab completion; other words are accepted too
    units: tuple[str, ...] = ()  # these may follow the value after a space, as in "30 GiB"

    @property
    def is_flag(self) -> bool:
        return self.name.startswith("-")

    def spelling(self) -> str:
        """As in "-o, --output NAME"."""
        flags = ", ".join(filter(None, (self.short, self.name))) if self.is_flag else None
        return " ".join(filter(None, (flags, self.value)))

    def usage(self) -> str:
        if not self.is_flag:
            is_optional = self.nargs in ("?", "*") and "[" not in str(self.value)
            return f"[{self.value}]" if is_optional else str(self.value)
        return f"[{self.short or self.name} {self.value}]" if self.value else f"[{self.name}]"


class Command:
    """A magic's command. `work` gets the shell and, by name, the options that were given."""

    def __init__(self, summary: str, work: Callable[..., object], *options: Option) -> None:
        self.summary, self.options, self._work = summary, options, work

    def usage(self, name: str) -> str:
        return " ".join([name, *(option.usage() for option in self.options)]).strip()

    def help(self, name: str) -> str:
        """The usage and summary, then a line for each option."""
        spelled = [option.spelling() for option in self.options]
        width = max(map(len, spelled), default=0)
        lines = (f"  {s:<{width}}  {o.help}" for s, o in zip(spelled, self.options, strict=True))
        return "\n".join([f"{self.usage(name)}: {self.summary}", *lines])

    def run(self, name: str, shell: Any, line: str, **more: object) -> object:
        if without_comment(line).strip() in HELP_FLAGS:
            raise UsageError(self.help(name))  # which also keeps the rest of a cell from running
        try:
            with user_errors():
                return self._work(shell, **self.parse(line), **more)
        except MagicUsageError as error:
            raise UsageError(f"{error}. Usage: {self.usage(name)}") from None

    def parse(self, line: str) -> dict[str, Any]:
        line = without_comment(line).strip()
        if self.options and self.options[0].nargs == VERBATIM:
            return {self.options[0].name: line}
        try:
            words = _words(line)
        except ValueError as error:
            raise MagicUsageError(error) from None
        units = {unit for option in self.options for unit in option.units}
        for position in reversed(range(1, len(words))):
            if words[position] in units:  # "30 GiB" is one value
                words[position - 1 : position + 1] = [words[position - 1] + words[position]]
        parser = _Parser(self.options)  # its intermixed parsing would ignore a "--"
        given = vars((parser.parse_args if "--" in words else parser.parse_intermixed_args)(words))
        for option in self.options:
            if option.choices and given.get(option.name) not in (None, *option.choices):
                choices = " or ".join(option.choices)
                raise MagicUsageError(f"Expected {choices}, not {given[option.name]!r}")
        return {name: value for name, value in given.items() if value not in (None, [])}


def _words(line: str) -> list[str]:
    """Split a line as a shell does. On Windows, a backslash is part of a path, not an escape."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", "" if IS_WINDOWS else "\\"
    return list(words)


class _Parser(argparse.ArgumentParser):
    def __init__(self, options: tuple[Option, ...]) -> None:
        # If a command has no flags, a file name may begin with a dash.
        dash = "-" if any(option.is_flag for option in options) else "\0"
        super().__init__(usage="", add_help=False, allow_abbrev=False, prefix_chars=dash)
        for option in options:
            names = filter(None, [option.name, option.short])
            how: dict[str, Any] = {"action": "store_true"}
            if option.value:
                shown = option.value.rstrip(".")
                how = {"nargs": option.nargs, "type": option.convert, "metavar": shown}
            self.add_argument(*names, default=None, **how)

    def error(self, message: str) -> NoReturn:
        raise MagicUsageError(message)


def variable_name(word: str) -> str:
    if not is_name(word):
        raise MagicUsageError(f"{word!r} is not a valid variable name")
    return word


def without_comment(line: str) -> str:
    """The line up to the first "#" that begins a word outside quotes."""
    return re.sub(r"""("[^"]*"|'[^']*')|(?:^|\s)#.*""", lambda found: found[1] or "", line)


@contextmanager
def user_errors() -> Iterator[None]:
    """Show our errors without a traceback, which would replace the one that the user debugs."""
    try:
        yield
    except dx.DevExplorerError as error:
        raise UsageError(str(error)) from None
