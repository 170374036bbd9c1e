"""What a token, a key or a password looks like, and text with each of them masked.

A secret is known by its shape, or by the name or the call that it is given to. Each repetition in
a pattern is bounded or ends its match, so masking takes time in proportion to the text.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import NamedTuple

MASK = "***"

_SERVICES = (
    "api|access|auth|secret|private|session|refresh|license|account|subscription|bot"
    "|hf|hub|huggingface|wandb|kaggle|comet|openai|anthropic|github|gitlab|slack|aws|azure"
)
_VOCABULARY = ("pad", "bos", "eos", "unk", "sep", "cls", "mask", "start", "end", "stop", "next")
_QUOTE = r"""\\?['"]"""  # IPython escapes the quotes in the cell that a magic gets
_IN_THE_ENVIRONMENT = rf"(?:%(?:set_)?env |env', '|export |environ(?:\[|\.setdefault\(){_QUOTE})"
_CERTAIN_NAME = (
    r"pass(?:word|wd|phrase)|secret|credentials?|authorization|cookie"
    r"|(?<![a-z])(?:pwd?|db_?pass)|(?-i:_PASS)"
    rf"|(?:{_SERVICES})[_-]?(?:key(?:[_-]?id)?|token)"
    rf"|{_IN_THE_ENVIRONMENT}\w{{0,60}}(?:key|token|pass|_pat|auth)"
)
# How a secret's name ends. A "token" is more often a tokenizer's, and a "key" a dictionary's.
_NAME = (
    rf"(?:{_CERTAIN_NAME}|(?P<key>key)"
    rf"|(?P<token>{''.join(f'(?<!{word}[_-])' for word in _VOCABULARY)}token))"
)
# So after those two names, the value must look the part too.
_FITS_NAME = (
    r"(?(token)(?=[\w.+/=~:-]{8}))"
    r"(?(key)(?=[\w-]{0,40}?(?=[a-z]{0,15}[0-9])[a-z0-9]{16}|[0-9a-f]{8}-[0-9a-f]{4}-))"
)
# In input("Password: "), the quote after the name closes a string.
_OPENING = (
    rf"""[rbfu]{{0,2}}(?P<quote>\\?(?P<triple>"{{3}}|'{{3}})|{_QUOTE}"""
    r"(?![)\]]{1,9}(?:[\s.,;:]|$)|,?\s))"
)
# A string's content. The line may have been cut before its end.
_CONTENT = r"(?P<secret>(?:(?!(?P=quote))(?:\\.|.|(?(triple)\n|(?!))))+)"
_SETTING = rf"{_NAME}(?:=|(?(key)(?!))(?(token)(?!)): (?!bearer |basic ))"
_UNQUOTED = rf"""{_FITS_NAME}(?P<secret>[^\s'"&;\\$={{(\[][^\s'"&;\\]*)"""
_PYTHON_VALUE = (
    r"(?:[a-z_]{1,80}|[a-z]{0,40}[_.][\w.]{0,80}|[a-z]{1,40}[0-9])[,()\[\]}]"
    r"|(?:self|args|config|cfg|tokenizer)\.|(?:None|True|False|str|bytes|bool)\b|[rbfu]{1,2}['\"]"
)
_WORD_START = r"(?:\\n|(?<![a-z0-9]))"
_LONG_WORD = r"(?P<secret>[\w+/-]{24,}={0,2})(?![\w+/(-])"  # but not a class that is called

_STRING = re.compile(rf"({_QUOTE})(?:(?!\1).)+(\1|$)", re.MULTILINE)
_HASH = re.compile(r"(?=[A-Za-z]{0,31}[0-9])(?:[a-z0-9]{32}|[A-Z0-9]{32})")
_UNBROKEN = re.compile(r"[A-Za-z0-9]{14}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+")
_LONGEST_RANDOM_SYLLABLE = 2.9  # on average. Random text has 2, and names have 4 or more
_MOST_RANDOM_UNDERSCORES = 0.1  # as a share of the characters
# Whatever a rule matches has one of these. Most names and keys have none, and skip the rules.
_ANY_SIGN = re.compile(
    r"[:=(]|--| -[pu]|login |env |Bearer |(?=[a-z]{0,9}[A-Z0-9])[A-Za-z0-9]{10}|[a-z]{14}"
)


def _whole(secret: str) -> str:
    """The mask, in as many lines as the secret has."""
    return MASK + "\n" * secret.count("\n")


def _each_string(arguments: str) -> str:
    return _STRING.sub(rf"\1{MASK}\2", arguments)


def _if_random(word: str) -> str:
    """The mask for a word that a generator made. A name, a path or a C++ symbol stays."""
    if word.startswith("_Z") or word.isdigit() or not _UNBROKEN.search(word):
        return word
    if _HASH.search(word):
        return word if "/" in word else MASK  # a folder of a cache, or a commit in a URL
    syllables = _SYLLABLE.findall(word)
    is_choppy = sum(map(len, syllables)) < _LONGEST_RANDOM_SYLLABLE * len(syllables)
    return MASK if is_choppy and word.count("_") < _MOST_RANDOM_UNDERSCORES * len(word) else word


class _Rule(NamedTuple):
    """`mask` gives what stands in place of the pattern's group "secret". Case is ignored."""

    pattern: str
    mask: Callable[[str], str] = _whole


_SHAPES = (
    _Rule(
        rf"{_WORD_START}(?-i:hf_|api_org_|gh[pousr]_|gsk_|r8_|npm_|KGAT_|[sr]k_live_)"
        r"(?P<secret>[a-z0-9]{16,})"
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
        r"[?&][\w-]{0,40}(?:token|key|keyid|secret|sig|signature|credential|auth|password)="
        r"""(?P<secret>[^\s'"&{][^\s'"&]*)"""
    ),
    _Rule(r"(?:hooks\.slack\.com/|/api/webhooks/|api\.telegram\.org/bot)(?P<secret>[\w/:-]{12,})"),
)
_NAMED = (
    # password = "...", os.environ["HF_TOKEN"] = "..." and {"api_key": "..."}
    _Rule(
        rf"{_NAME}(?:{_QUOTE}\]?|: ?(?:str|bytes|Optional\[str\]|str \| None))? {{0,40}}"
        rf"(?:[:=!]?=|:) {{0,40}}(?:\(\s{{0,80}})?{_OPENING}{_FITS_NAME}{_CONTENT}"
    ),
    # os.getenv("HF_TOKEN", "...") and add_argument("--api-key", default="...")
    _Rule(
        rf"(?:(?:get|set|getenv|putenv|setdefault|header)\({_QUOTE}|(?<![\w-])--|(?=environ))"
        rf"[\w.-]{{0,60}}?{_NAME}"
        rf"{_QUOTE},\s{{0,80}}(?:type=str, )?(?:default=)?{_OPENING}(?!-){_FITS_NAME}{_CONTENT}"
    ),
    # The strings in login("me", "...") and auth=("me", "..."), but not in an inner call.
    _Rule(
        r"(?:login|authenticate|auth|set_password|set_api_key|(?:save|auth|access)_token)(?: ?= ?)?"
        r"""\((?P<secret>(?:"[^"\n]{0,999}"|'[^'\n]{0,999}'|[^()\[\]]){1,300})""",
        _each_string,
    ),
    _Rule(
        rf"""(?:%(?:set_)?env |env', ')\w{{0,60}}(?:{_CERTAIN_NAME}|key|token)[ =]{{1,9}}"""
        r"""(?P<secret>[^\s'"$={][^\n'"\\]*)"""
    ),
    _Rule(rf"(?<![\w-])--[\w.-]{{0,60}}?{_NAME} {{1,9}}(?!-)(?:{_QUOTE})?{_UNQUOTED}"),
    _Rule(
        r"(?:wandb login (?:--[\w-]{1,20} ){0,3}|(?:docker login|sshpass)[^\n]{0,99}? -p ?"
        r"""|curl[^\n]{0,200}? (?:-u|--user) ['"]?)(?P<secret>[^\s'"\\${-][^\s'"\\]*)"""
    ),
    _Rule(r"(?:(?-i:Bearer)|authorization: (?:bearer|basic|token)) (?P<secret>[\w.+/=~-]{6,})"),
)
_EVERYWHERE = (*_URLS, *_NAMED, *_SHAPES)
_RANDOM_WORD = _Rule(rf"(?:\\n|(?<![\w+/-])){_LONG_WORD}", _if_random)

_IN_MESSAGES = (*_EVERYWHERE, _Rule(_SETTING + _UNQUOTED), _RANDOM_WORD)
# In connect(password=password), the value is a variable.
_IN_CODE = (*_EVERYWHERE, _Rule(rf"{_SETTING}(?!{_PYTHON_VALUE}){_UNQUOTED}"), _RANDOM_WORD)
# A UUID or a CUDA kernel's name looks random too, but unlike a dictionary's key it is not quoted.
_IN_NAMES = (*_EVERYWHERE, _Rule(_SETTING + _UNQUOTED), _Rule(_QUOTE + _LONG_WORD, _if_random))

# In a command line, any token or key is taken for a secret, whatever its value.
_ARGUMENT_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|signature"
    r"|(?:api|access|auth|private|secret)key"
    r"|(?<![a-z])(?:keys?|pass|pwd?|auth|authorization|bearer|cookie|sig))(?:[_-]id)?"
)
_SECRET_OPTION = rf"--?[\w.-]{{0,60}}{_ARGUMENT_NAME}"
_WHOLE_ARGUMENT = (_Rule(rf"(?s)^[\w.+-]{{0,80}}{_ARGUMENT_NAME}=(?P<secret>.+)"),)
_IN_COMMANDS = (
    _Rule(r"""\b(?:bearer|basic) (?P<secret>[^\s'"]+)"""),
    _Rule(rf"(?<!\S){_SECRET_OPTION} (?!-)(?P<secret>\S+)"),
    _Rule(rf"""{_ARGUMENT_NAME}(?:{_QUOTE})? ?[=:] ?(?:{_QUOTE})?(?P<secret>[^\s'"&]+)"""),
    _Rule(r"(?<![\w/.+-])(?=[a-z+]{0,200}[0-9])(?P<secret>[a-z0-9+]{32,})"),
    *_IN_MESSAGES,
)


def without_secrets(text: str) -> str:
    """An error's message, or any other free text."""
    return _masked(text, _IN_MESSAGES)


def code_without_secrets(code: str) -> str:
    """One line of a cell or a script, or many. The lines keep their numbers."""
    return _masked(code, _IN_CODE)


def name_without_secrets(name: str) -> str:
    """A name, an identifier, or the path to a file or a variable."""
    return _masked(name, _IN_NAMES)


def arguments_without_secrets(arguments: Iterable[str]) -> str:
    """The words of a command line, joined by spaces."""
    words, is_secret = [], False
    for word in arguments:
        is_secret = is_secret and not word.startswith("--")  # an option may take several values
        words.append(MASK if is_secret else _masked(word, _WHOLE_ARGUMENT))
        is_secret = is_secret or bool(_compiled(_SECRET_OPTION).fullmatch(word))
    return _masked(" ".join(words), _IN_COMMANDS)


def has_secret(text: str) -> bool:
    return without_secrets(text) != text


def _masked(text: str, rules: tuple[_Rule, ...]) -> str:
    for rule in rules if _ANY_SIGN.search(text) else ():
        text = _compiled(rule.pattern).sub(partial(_replacement, rule), text)
    return text


def _replacement(rule: _Rule, match: re.Match[str]) -> str:
    start, end = match.span("secret")
    text = match.string
    return text[match.start() : start] + rule.mask(match["secret"]) + text[end : match.end()]


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """Compiled on first use, which importing this module should not wait for."""
    return re.compile(pattern, re.IGNORECASE | re.ASCII)
