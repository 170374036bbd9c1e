"""A template for an error message, and how to find it in a text."""

import re
from dataclasses import dataclass
from functools import cached_property

from devexplorer.model.gpu_errors import Symptom
from devexplorer.reports.errors.squeezed import Squeezed, squeeze

_FAMILIES = (
    "cudart|cublas|cudnn|cufft|cufile|cupti|curand|cusolver|cusparse|cutensor|nccl|nvjitlink|nvrtc"
    "|nvshmem|nvtoolsext|nvvm|c10_cuda|torch_cuda"
)
_STEM = rf"(?:{_FAMILIES})[a-z0-9_-]{{0,40}}"
_PLACE = r"(?:cuda|xpu|hip)(?::[0-9]{1,3})?|cpu|meta"
_TYPE = r"[a-z0-9]{3,16}(?:tensor|type)"
# The pattern for each {field} of a template, in squeezed lower-case text.
_FIELDS = {
    "address": r"(?:pci:)?[0-9a-f:.]{5,20}",
    "capability": r"[0-9]{1,2}\.?[0-9]",
    "driver": r"[0-9]{4,5}",
    # NCCL looks for plugins such as libnccl-net.so, logs that they are missing, and continues.
    "library": rf"lib(?!nccl-){_STEM}\.so(?:\.[0-9]{{1,3}}){{0,3}}|{_STEM}\.dll",
    "not_dlerror": "(?<!dlerror:)",  # TensorFlow logs this on any machine, and continues
    "number": r"[0-9][0-9.,]{0,24}",
    "other": _PLACE,
    "other_type": _TYPE,
    "place": _PLACE,
    "start": "^",  # for words that other programs use too
    "symbol": rf"_{{0,2}}(?:{_FAMILIES}|cuda)",
    "type": _TYPE,
    "unit": r"[kmgt]i?b|bytes|b",
}
# Each gap's pattern, and how it is shown: any short stretch, or what follows "CUDA error".
_GAPS = {
    "…": (r".{0,200}?", " … "),
    "~": (r"[-:=(]{0,3}(?:with)?(?:error)?(?:code)?[-:=(]{0,3}", " "),
    "~~": (r"[-:=(),.0-9]{0,12}", ": "),
}
_TOKEN = re.compile(r"(\{[^}]+\}|…|~~?)")


@dataclass(frozen=True)
class Wording:
    """A message's fixed words, with `_GAPS`, `_FIELDS` and numbers to choose from, as {79|119}."""

    symptom: Symptom
    template: str
    framework: str | None = None

    @cached_property
    def anchors(self) -> list[str]:
        """Its fixed parts, longest first, which rule most texts out faster than the pattern."""
        parts = (squeeze(part).lower() for part in _TOKEN.split(self.template)[::2])
        return sorted(parts, key=len, reverse=True)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("".join(map(_pattern_of, _TOKEN.split(self.template))))

    def find(self, squeezed: Squeezed) -> tuple[int, str, dict[str, str]] | None:
        """The position of the first match, the message as found there, and its fields."""
        if (match := self._pattern.search(squeezed.text)) is None:
            return None
        fields = {name: squeezed.cased[slice(*match.span(name))] for name in match.groupdict()}

        def shown(token: re.Match[str]) -> str:
            return _GAPS[token[0]][1] if token[0] in _GAPS else fields[_name_of(token[0])]

        return match.start(), _TOKEN.sub(shown, self.template).strip(), fields


def _name_of(token: str) -> str:
    return "code" if token[1].isdigit() else token[1:-1]


def _pattern_of(token: str) -> str:
    if token in _GAPS:
        return _GAPS[token][0]
    if not token.startswith("{"):
        return re.escape(squeeze(token).lower())
    if (name := _name_of(token)) == "code":
        return rf"(?P<code>{token[1:-1]})(?![0-9x]|\.[0-9]|e[-+][0-9])"
    return f"(?P<{name}>{_FIELDS[name]})"
