"""The names that secrets are given, in code, messages, URLs and command lines alike.

Each pattern matches the end of a name, and ignores case.
"""

import re
from functools import cache, lru_cache
from typing import NamedTuple

_SERVICES = (
    "api|access|auth|secret|private|session|refresh|license|account|subscription|bot"
    "|hf|hub|huggingface|wandb|kaggle|comet|openai|anthropic|github|gitlab|slack|aws|azure"
)
# HF_TOKEN_WRITE is a token, but HF_TOKEN_PATH only tells of one.
_ABOUT_A_SECRET = "file|path|dir|name|url|env|var|type|prompt|len|map|prefix|header|field|count"
CERTAIN_NAME = (
    r"(?:(?:pass(?:word|wd|phrase)|secret|credential|authorization|cookie"
    rf"|(?:{_SERVICES})[_-]?(?:key(?:id)?|token))"
    rf"s?[0-9]{{0,3}}(?:[_-](?!{_ABOUT_A_SECRET})[a-z0-9]{{1,20}}){{0,2}}"
    r"|(?<![a-z])(?:pwd?|db_?pass|creds)|(?<!ward)(?-i:_PASS))"
)
# These mean a secret in a command line, a URL or the environment, but seldom in a program.
_SHORT_NAME = "(?:keys?|pass|(?<![a-z])pat|auth|bearer|sig)"
ARGUMENT_NAME = rf"(?:{CERTAIN_NAME}|(?:token|signature|(?<![a-z]){_SHORT_NAME})(?:[_-]id)?)"
# The last two often run words together, as in MYKEY, where an option would be --monkey.
SETTING_NAME = f"(?:{ARGUMENT_NAME}|{_SHORT_NAME})"
_VOCABULARY = ("pad", "bos", "eos", "unk", "sep", "cls", "mask", "start", "end", "stop", "next")
_TOKEN = r"token(?:_?[0-9]{1,3})?"
_LONG = r"[\w.+/=~:-]{8}"


class _Kind(NamedTuple):
    """A name, and how a value must start to be a secret under that name."""

    name: str
    value: str


# From least certain to most. A "key" is more often a dictionary's, and a "token" a tokenizer's.
_KINDS = (
    _Kind("key", r"[\w-]{0,40}?(?=[a-z]{0,15}[0-9])[a-z0-9]{16}|[0-9a-f]{8}-[0-9a-f]{4}-"),
    _Kind(
        "".join(f"(?<!{word}[_-])" for word in _VOCABULARY) + _TOKEN,
        rf"(?={_LONG})\S{{0,40}}?(?:[0-9]|(?-i:[a-z][A-Z])|[a-z]{{16}})",
    ),
    _Kind(rf"(?<![a-z0-9])(?<![a-z0-9][_-]){_TOKEN}", _LONG),
    _Kind(CERTAIN_NAME, ""),
)
CERTAIN = len(_KINDS)


@lru_cache(maxsize=4096)
def certainty(name: str, in_the_environment: bool = False) -> int:
    """How surely this is a secret's name, from 0 to `CERTAIN`."""
    if in_the_environment and compiled(f"{SETTING_NAME}$").search(name):
        return CERTAIN
    matching = (n for n, kind in enumerate(_KINDS, 1) if compiled(f"{kind.name}$").search(name))
    return max(matching, default=0)


def is_secret(value: str, its_certainty: int) -> bool:
    """Whether the value is a secret, under a name of that certainty."""
    return any(compiled(kind.value).match(value) for kind in _KINDS[:its_certainty])


def name_before_a_secret(separator: str) -> str:
    """A pattern for a name and the separator, where what follows is a secret under that name."""
    return f"(?:{'|'.join(f'{kind.name}{separator}(?={kind.value})' for kind in _KINDS)})"


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Compiled on first use, which importing this module should not wait for."""
    return re.compile(pattern, re.IGNORECASE | re.ASCII)
