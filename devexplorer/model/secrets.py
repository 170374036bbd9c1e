"""What a token, a key or a password looks like, and text with each of them masked.

A secret is known by its shape, or by the name or the call that it is given to. Each repetition in
a pattern is bounded or ends its match, so masking takes time in proportion to the text.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from devexplorer.model.secret_names import (
    ARGUMENT_NAME,
    CERTAIN_NAME,
    SETTING_NAME,
    compiled,
    name_before_a_secret,
)
from devexplorer.model.secret_strings import parts

MASK = "***"

_QUOTE = r"""\\?['"]"""  # IPython escapes the quotes in the cell that a magic gets
_UNQUOTED = r"""(?P<secret>[^\s'"&;|<>\\$={(\[][^\s'"&;\\]*)"""
_WORD_START = r"(?:\\n|(?<![a-z0-9]))"
_LONG_WORD = r"(?P<secret>[\w+/-]{24,}={0,2})(?![\w+/(-])"  # but not a class that is called
_DEEPEST_STRING = 3  # as in JSON, in a string, in a cell that a magic gets

_HASH = re.compile(r"(?=[A-Za-z]{0,31}[0-9])(?:[a-z0-9]{32}|[A-Z0-9]{32}|[a-f0-9]{24})")
_UNBROKEN = re.compile(r"[A-Za-z0-9]{14,}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+")
_SPOKEN = re.compile(r"(?i)(?=....|.[aeiou].)[^aeiou]{0,3}(?:[aeiouy]{1,3}[^aeiouy]{0,4}){1,9}")
_LONGEST_RANDOM_SYLLABLE = 2.9  # on average. Random text has 2, and names have 4 or more
_MOST_RANDOM_UNDERSCORES = 0.1  # as a share of the characters
_HUGGING_FACE_LETTERS = 34
# A string is given to a name or a call by one of these signs.
_ANY_GIVING, _ANY_QUOTE = re.compile("[:=(,]"), re.compile("['\"]")
# Whatever a rule matches has one of these. Most names and keys have none, and skip the rules.
_ANY_SIGN = re.compile(
    r"[:=(]|--| -[pu]|login |env |Bearer |(?=[a-z]{0,9}[A-Z0-9])[A-Za-z0-9]{10}|[a-z]{14}"
    r"|(?i:key|token) "
)


def _whole(secret: str) -> str:
    """The mask, in as many lines as the secret has."""
    return MASK + "\n" * secret.count("\n")


def _is_mostly_words(text: str) -> bool:
    """Whether half of it is in words that one could say."""
    words = (each for each in _SYLLABLE.findall(text) if not each.isupper())
    return 2 * sum(len(word) for word in words if _SPOKEN.fullmatch(word)) >= len(text)


def _unless_words(rest: str) -> str:
    """The mask for what follows `hf_`. But `hf_DistilBertForMaskedLM` is a variable."""
    return rest if len(rest) != _HUGGING_FACE_LETTERS and _is_mostly_words(rest) else MASK


def _if_random(word: str) -> str:
    """The mask for a word that a generator made. A name, a path or a C++ symbol stays."""
    if word.startswith("_Z") or word.isdigit():
        return word
    if _HASH.search(word):
        return word if "/" in word else MASK  # a folder of a cache, or a commit in a URL
    syllables = _SYLLABLE.findall(word)
    is_random = (
        any(run not in (run.lower(), run.upper()) for run in _UNBROKEN.findall(word))
        and sum(map(len, syllables)) < _LONGEST_RANDOM_SYLLABLE * len(syllables)
        and word.count("_") < _MOST_RANDOM_UNDERSCORES * len(word)
        and not _is_mostly_words(word)
    )
    return MASK if is_random else word


class _Rule(NamedTuple):
    """`mask` gives what stands in place of the pattern's group "secret". Case is ignored."""

    pattern: str
    mask: Callable[[str], str] = _whole


_SHAPES = (
    _Rule(rf"{_WORD_START}(?-i:hf_)(?P<secret>[a-z0-9]{{16,}})", _unless_words),
    _Rule(
        rf"{_WORD_START}(?-i:api_org_|gh[pousr]_|gsk_|r8_|npm_|KGAT_|[sr]k_live_)"
        r"(?P<secret>[a-z0-9]{16,})",
    ),
    _Rule(
        rf"{_WORD_START}(?-i:sk-|github_pat_|glpat-|xox[a-z]-|nvapi-|pypi-|xai-|pplx-|wandb_v1_"
        r"|AIza|ya29\.)(?=[\w-]{0,60}?(?:[a-z0-9]{20}|(?-i:(?=[a-z]{0,9}[A-Z0-9]))[a-z0-9]{10}))"
        r"(?P<secret>[\w-]{16,})"
    ),
    _Rule(rf"{_WORD_START}(?-i:A[KS]IA(?P<secret>[A-Z0-9]{{12,}}))"),
    _Rule(rf"{_WORD_START}(?-i:eyJ)(?P<secret>[\w.+/-]{{12,}})"),  # a JSON Web Token
    _Rule(r"BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:\s|\\n){1,9}(?P<secret>[\w+/=\s\\]{16,})"),
)
_URLS = (
    _Rule(r"""://(?P<secret>[^\s/'"]{1,200}|[^\s/:'"]{0,200}:[^\s'"]{1,200})@"""),
    _Rule(
        rf"[?&][\w-]{{0,40}}{SETTING_NAME}="
        r"""(?P<secret>[^\s'"&{][^\s'"&]*)"""
    ),
    _Rule(r"(?:hooks\.slack\.com/|/api/webhooks/|api\.telegram\.org/bot)(?P<secret>[\w/:-]{12,})"),
)
# Values without quotes. `secret_strings.py` finds those that have them.
_NAMED = (
    _Rule(rf"(?:{name_before_a_secret('=')}|{CERTAIN_NAME}: (?!bearer |basic |token )){_UNQUOTED}"),
    _Rule(
        rf"""(?:%(?:set_)?env |env', ')\w{{0,60}}{SETTING_NAME}[ =]{{1,9}}(?:{_QUOTE})?"""
        r"""(?P<secret>[^\s'"$={][^\n'"\\]*)"""
    ),
    _Rule(rf"export \w{{0,60}}{SETTING_NAME}=(?:{_QUOTE})?{_UNQUOTED}"),
    _Rule(
        rf"(?<![\w-])--[\w.-]{{0,60}}?{name_before_a_secret(f' {{1,9}}(?!-)(?:{_QUOTE})?')}"
        + _UNQUOTED
    ),
    # In a sentence, the word after a key's name has no digit.
    _Rule(rf"{CERTAIN_NAME}(?:(?<=key)|(?<=token)) (?=\w\S{{7}})(?=\S{{0,40}}[0-9]){_UNQUOTED}"),
    _Rule(
        r"(?:wandb login (?:--[\w-]{1,20} ){0,3}|(?:docker login|sshpass)[^\n]{0,99}? -p ?"
        r"""|curl[^\n]{0,200}? (?:-u|--user) ['"]?)(?P<secret>[^\s'"\\${-][^\s'"\\]*)"""
    ),
    _Rule(r"(?:(?-i:Bearer)|authorization: (?:bearer|basic|token)) (?P<secret>[\w.+/=~-]{6,})"),
)
_EVERYWHERE = (*_URLS, *_NAMED, *_SHAPES)
_RANDOM_WORD = _Rule(rf"(?:\\n|(?<![\w+/-])){_LONG_WORD}", _if_random)

_IN_MESSAGES = (*_EVERYWHERE, _RANDOM_WORD)
# A token that was pasted without its quotes is still a token.
_IN_PYTHON = (*_URLS, *_SHAPES, _RANDOM_WORD)
_IN_A_SHELL = (_Rule(rf"{CERTAIN_NAME} {{1,9}}(?!-)(?:{_QUOTE})?{_UNQUOTED}"),)
# A UUID, a host's name or a CUDA kernel's looks random too, but unlike a dictionary's key it is not
# quoted. Nor is a variable that `globals()` made, which starts its path.
_VARIABLE = r"^(?=[0-9a-f]{40}\b|[a-z0-9]{0,12}(?-i:[A-Z]))(?=[a-z0-9]+(?:$|[.\[]))"
_IN_NAMES = (*_EVERYWHERE, _Rule(f"(?:{_QUOTE}|{_VARIABLE}){_LONG_WORD}", _if_random))

# In a command line, any token or key is taken for a secret, whatever its value.
_SECRET_OPTION = rf"--?[\w.-]{{0,60}}{ARGUMENT_NAME}"
_WHOLE_ARGUMENT = (_Rule(rf"(?s)^[\w.+-]{{0,80}}{ARGUMENT_NAME}=(?P<secret>.+)"),)
_IN_COMMANDS = (
    _Rule(r"""\b(?:bearer|basic) (?P<secret>[^\s'"]+)"""),
    _Rule(rf"(?<!\S){_SECRET_OPTION} (?!-)(?P<secret>\S+)"),
    _Rule(rf"""{ARGUMENT_NAME}(?:{_QUOTE})? ?[=:] ?(?:{_QUOTE})?(?P<secret>[^\s'"&]+)"""),
    _Rule(r"(?<![\w/.+-])(?=[a-z+]{0,200}[0-9])(?P<secret>[a-z0-9+]{32,})"),
    *_IN_MESSAGES,
)


def without_secrets(text: str) -> str:
    """An error's message, or any other free text."""
    return _text(text, _IN_MESSAGES)


def code_without_secrets(code: str) -> str:
    """One line of a cell or a script, or many. The lines keep their numbers.

    In Python, only a string or a comment is masked for its name: `password=word` names a variable.
    """
    return _masked(_by_part(code, without_secrets, is_code=True), _IN_PYTHON)


def name_without_secrets(name: str) -> str:
    """A name, an identifier, or the path to a file or a variable."""
    return _text(name, _IN_NAMES)


def arguments_without_secrets(arguments: Iterable[str]) -> str:
    """The words of a command line, joined by spaces."""
    words, is_secret = [], False
    for word in arguments:
        is_secret = is_secret and not word.startswith("--")  # an option may take several values
        words.append(MASK if is_secret else _masked(word, _WHOLE_ARGUMENT))
        is_secret = is_secret or bool(compiled(_SECRET_OPTION).fullmatch(word))
    return _text(" ".join(words), _IN_COMMANDS)


def has_secret(text: str) -> bool:
    return without_secrets(text) != text


def _text(text: str, rules: tuple[_Rule, ...]) -> str:
    return _masked(_strings(text, _DEEPEST_STRING), rules)


def _strings(text: str, depth: int) -> str:
    """The text without the strings that are secrets, also in its other strings."""
    if not (depth and _ANY_QUOTE.search(text) and _ANY_GIVING.search(text)):
        return text
    return _by_part(text, partial(_strings, depth=depth - 1), is_code=False)


def _by_part(text: str, mask_text: Callable[[str], str], *, is_code: bool) -> str:
    masks = {"secret": _whole, "text": mask_text, "command": _command}
    pieces: list[str] = []
    done = 0
    for start, end, kind in parts(text, is_code=is_code):
        pieces += text[done:start], masks[kind](text[start:end])
        done = end
    return "".join([*pieces, text[done:]])


def _command(line: str) -> str:
    return _replaced(without_secrets(line), _IN_A_SHELL)


def _masked(text: str, rules: tuple[_Rule, ...]) -> str:
    return _replaced(text, rules) if _ANY_SIGN.search(text) else text


def _replaced(text: str, rules: tuple[_Rule, ...]) -> str:
    for rule in rules:
        text = compiled(rule.pattern).sub(partial(_replacement, rule), text)
    return text


def _replacement(rule: _Rule, match: re.Match[str]) -> str:
    start, end = match.span("secret")
    text = match.string
    return text[match.start() : start] + rule.mask(match["secret"]) + text[end : match.end()]
