"""Other processes' command lines, which often carry tokens and passwords."""

import re
import shlex

from devexplorer.model.secrets import arguments_without_secrets, name_without_secrets

_WINDOWS_PROGRAM = re.compile(r'(?i)"?((?:[a-z]:\\|\.\.\.)[^"]{0,260}?\.exe)\b"?')
_PYTHON = re.compile(r"(?i)(?:python|pypy)[0-9.]*[tw]?(?:\.exe)?")
_PYTHON_OPTION_WITH_A_VALUE = re.compile(r"(?s)-[a-zA-Z]*?([cmWX]|-check-hash-based-pycs)(.*)")
_LONGEST = 2000


def masked(command: str) -> str:
    """The start of a command line, without whatever looks like a secret."""
    command = arguments_without_secrets(_words(command))
    return command if len(command) <= _LONGEST else f"{command[:_LONGEST]}…"


def without_arguments(command: str) -> str:
    """A command line that has only its `program`."""
    words = program(command)
    if words == _words(command):
        return command
    if _WINDOWS_PROGRAM.match(command):
        return " ".join(words)
    if len(words) == 1 and " " in words[0]:  # alone, it would be read as a title with arguments
        return file_name(words[0]).partition(" ")[0]
    return " ".join(
        shlex.quote(word) if re.search(r"""[\s'"\\]""", word) else word for word in words
    )


def program(command: str) -> list[str]:
    """What a command line runs, without its arguments. Python's script or module counts."""
    return list(map(name_without_secrets, _program(command)))


def _program(command: str) -> list[str]:
    first, *rest = _words(command) or [""]
    words = iter(rest if _PYTHON.fullmatch(file_name(first)) else ())
    for word in words:
        if option := _PYTHON_OPTION_WITH_A_VALUE.fullmatch(word):
            value = option[2] or next(words, "")
            if option[1] in ("c", "m"):
                return [first, "-c"] if option[1] == "c" else [first, "-m", value]
        elif word == "-":  # the script comes from its input
            break
        elif not word.startswith("-"):
            return [first, word]
    return [first]


def _words(command: str) -> list[str]:
    """We quote a command as a shell would. Other tools' reports do not."""
    if windows := _WINDOWS_PROGRAM.match(command):
        return [windows[1], *command[windows.end() :].split()]
    try:
        words = [word for word in shlex.split(command) if word]
    except ValueError:
        return command.split()
    # A process may give itself a title, which is one word with all its arguments in it.
    is_title = len(words) == 1 or any(re.search(r" --?[A-Za-z]", first) for first in words[:1])
    return [*words[0].split(), *words[1:]] if is_title else words


def file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]
