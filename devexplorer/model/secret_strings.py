"""Finds the strings that code gives to a secret's name or to a login.

It reads words, strings and brackets in one pass. Python's own tokenizer would refuse a cell's
magics, a line that was cut, and the code that a message quotes.
"""

import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from devexplorer.model.secret_names import CERTAIN, CERTAIN_NAME, certainty, compiled, is_secret

_LONGEST_NAME = 100
# IPython escapes the quotes and line ends in the cell that a magic gets.
_IN_ANY_TEXT = (
    r"""[rbfu]{0,2}(?P<quote>\\?(?:(?P<triple>"{3}|'{3})|['"]))"""
    r"(?P<string>(?>(?:(?!(?P=quote))(?:\\[\s\S]|.|(?(triple)\n|(?!))))*))(?P=quote)?"
    r"(?P<is_key>(?= ?:))?"
    r"|(?P<word>[\w.]+)(?:'(?=[a-z]{0,2}\s))?"  # an apostrophe opens no string
    r"|(?P<sign>[=!<>:]?=|\\[\s\S]|[^ \t])"
)
_NO_KEYWORD = rf"(?!(?-i:{'|'.join([*keyword.kwlist, *keyword.softkwlist])})\b)"
# A magic, a shell escape, and the lines of a cell that holds a shell script or a settings file.
_NOT_PYTHON = (
    r"(?:(?<![^\n])[ \t]*+|(?<==) ?)(?:!(?!=)|%(?!%?(?:time|prun))%?[a-z]|get_ipython\(\))"
    rf"|(?<![^\n])[ \t]*+{_NO_KEYWORD}[\w./=-]++(?<!=) ++{_NO_KEYWORD}-{{0,2}}[a-z]"
    r"|(?<![^\n])[ \t]*+--[a-z]"
    r"|(?<![^\n])(?: ++(?=[\w-]++:))?(?=[\w-]{4})"
    rf"(?:token|[\w-]{{0,60}}?(?:{CERTAIN_NAME}|(?-i:TOKEN|KEY)))(?:=|: )"
    r"""(?!(?:None|True|False|str|bytes)\b|[a-z_]++\.[a-z_])[^\s'"(\[{,]++(?!\S| [=|])"""
)
_IN_CODE = rf"(?P<command>(?:{_NOT_PYTHON})(?>(?:\\\n|.)*))|#(?P<comment>.*)|{_IN_ANY_TEXT}"
_LOGIN = (
    r"(?:login|authenticate|auth|set_password|set_api_key|(?:save|auth|access)_token|secretstr)$"
)
_TAKES_A_NAME_AND_A_VALUE = r"(?:get|set|getenv|putenv|setdefault|header)$"


class Part(NamedTuple):
    """A piece of text that may hold a secret. "text" is a comment or another string."""

    start: int
    end: int
    kind: Literal["secret", "text", "command"]


def parts(text: str, *, is_code: bool) -> Iterator[Part]:
    """The contents of the strings in order, and in code also the comments and commands."""
    reader = _Reader()
    for token in compiled(_IN_CODE if is_code else _IN_ANY_TEXT).finditer(text):
        if token.lastgroup == "word":
            reader.word(token["word"])
        elif token.lastgroup == "sign":
            reader.sign(token["sign"])
        elif token.lastgroup == "command":
            yield Part(*token.span(), "command")
        elif token.lastgroup == "comment":
            yield Part(*token.span("comment"), "text")
        else:
            yield Part(*token.span("string"), "secret" if reader.string(token) else "text")


@dataclass(slots=True)
class _Scope:
    """A statement or a pair of brackets. Each number is the `certainty` of a name."""

    owner: str = ""  # the name before the bracket
    is_call: bool = False  # or a subscript
    least: int = 0  # for every string in it
    value: int = 0  # for the value that is being read
    targets: int = 0  # of the names that the next "=" assigns to
    default: int = 0  # for the default in getenv("PASSWORD", ...)
    has_values: bool = False


class _Reader:
    def __init__(self) -> None:
        self._scopes = [_Scope()]
        self._name = ""  # the last word or string
        self._is_quoted = self._ends_an_operand = self._is_in_the_environment = False
        self._next_string = 0  # the certainty for a string that follows at once

    def word(self, word: str) -> None:
        self._note(word, is_quoted=False)
        self._ends_an_operand = not keyword.iskeyword(word)

    def string(self, token: re.Match[str]) -> bool:
        """Whether it is a secret."""
        scope, content = self._scopes[-1], token["string"]
        surely = max(scope.least, scope.value, 0 if content[:1] == "-" else self._next_string)
        is_key = token["is_key"] is not None and len(self._scopes) > 1 and not self._next_string
        self._note(content, is_quoted=True)
        return bool(content) and not is_key and is_secret(content, surely)

    def sign(self, sign: str) -> None:
        scope, follows_an_operand = self._scopes[-1], self._ends_an_operand
        self._ends_an_operand, self._next_string = sign in ")]", 0
        if sign in "([{":
            self._open(is_call=follows_an_operand and sign != "{")
        elif sign in ")]}":
            self._close()
        elif sign in ("==", "!="):
            self._next_string = self._certainty()
        elif sign in ("=", ":=", ":"):
            named = scope.default if self._name == "default" else self._certainty()
            scope.value, scope.has_values = max(named, scope.targets), True
            scope.targets = scope.value if sign == ":" else 0  # an annotation may come between
        elif sign == ",":
            self._comma(scope)
        elif sign in (";", "\n", "\\n") and len(self._scopes) == 1:
            self._scopes, self._name = [_Scope()], ""

    def _note(self, name: str, *, is_quoted: bool) -> None:
        self._name, self._is_quoted = name[-_LONGEST_NAME:], is_quoted
        self._ends_an_operand, self._next_string = True, 0
        self._is_in_the_environment = "env" in self._scopes[-1].owner

    def _certainty(self) -> int:
        return certainty(self._name, self._is_in_the_environment)

    def _open(self, *, is_call: bool) -> None:
        """A list takes the name that it is given to, but a call's arguments are its own."""
        outer, owner = self._scopes[-1], self._name
        given = max(outer.least, outer.value)
        least = CERTAIN if compiled(_LOGIN).search(owner) else 0 if is_call else given
        self._scopes.append(_Scope(owner, is_call, least, default=given))

    def _close(self) -> None:
        if len(self._scopes) > 1:
            scope = self._scopes.pop()
            if scope.is_call and not self._is_quoted:  # but environ["TOKEN"] goes by its key
                self._name = scope.owner

    def _comma(self, scope: _Scope) -> None:
        named = self._certainty()
        if self._is_quoted and self._name.startswith("--"):
            self._next_string = named
        if len(self._scopes) == 1:  # user, password = ...
            scope.targets = 0 if scope.has_values else max(scope.targets, named)
            return
        if self._is_quoted and not scope.has_values:
            scope.default = max(scope.default, named)
        takes_a_value = scope.is_call and compiled(_TAKES_A_NAME_AND_A_VALUE).search(scope.owner)
        scope.value, scope.targets = scope.default if takes_a_value else 0, 0
