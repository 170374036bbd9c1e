"""Which variables the notebook's own functions read, from their bytecode."""

import builtins
import dis
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from devexplorer.frameworks.inert import class_attribute, is_a
from devexplorer.query.kernel.memory.heap import instances_of

NAMESPACE_ATTRIBUTES = frozenset(("user_ns", "f_globals"))
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")


class Reads:
    """Follows calls. `by_text` says that one of them may look up any variable, as `eval` does."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables = variables
        self._loads = cache(_loaded_by)
        self._functions: dict[str, list[CodeType]] = defaultdict(list)
        self._methods: dict[str, list[CodeType]] = defaultdict(list)
        self.in_any_function: set[str] = set()
        self.by_text = False
        for function in instances_of([FunctionType]):
            if function.__globals__ is variables:
                code = function.__code__
                by_name = self._methods if "." in code.co_qualname else self._functions
                by_name[code.co_name].append(code)
                self.in_any_function.update(*(each.co_names for each in _with_inner(code)))

    def of_call(self, name: str, *, is_method: bool) -> set[str]:
        """As `of_code`, for a call of this variable, or of any method with this name."""
        return self.of_code(self._method(name) if is_method else self._called_as(name))

    def of_code(self, codes: Iterable[CodeType]) -> set[str]:
        """What this code and all that it calls may read."""
        found, attributes, pending = set[str](), set[str](), list(codes)
        while pending:
            for code in _with_inner(pending.pop()):
                loaded = self._loads(code)
                others = set(code.co_names) - loaded
                self.by_text |= "modules" in others and "__name__" in loaded  # sys.modules[...]
                pending += (each for name in loaded - found for each in self._called_as(name))
                pending += (each for name in others - attributes for each in self._method(name))
                found |= loaded
                attributes |= others
        self.by_text |= any(map(self.opens_the_namespace, found))
        self.by_text |= bool(attributes & NAMESPACE_ATTRIBUTES)
        return found

    def opens_the_namespace(self, name: str) -> bool:
        """Told by its value, since many notebooks have an `eval` of their own."""
        value = self._variables.get(name, vars(builtins).get(name))
        ways = (globals, eval, exec, self._variables, sys.modules.get("__main__", globals))
        return name == "__main__" or any(value is way for way in ways)

    def _method(self, name: str) -> list[CodeType]:
        # Otherwise each `super().__init__()` would lead to every class.
        return [] if name.startswith("__") else self._methods[name]

    def _called_as(self, name: str) -> list[CodeType]:
        value: Any = self._variables.get(name)
        if is_a(type(value), type):
            bodies = [class_attribute(value, "__init__")]
        else:
            bodies = [value, *(class_attribute(type(value), n) for n in ("__call__", "forward"))]
        own = [f.__code__ for f in bodies if type(f) is FunctionType and self._is_own(f)]
        return own + self._functions[name]  # by name too, for what a decorator has wrapped

    def _is_own(self, function: FunctionType) -> bool:
        return function.__globals__ is self._variables


def _loaded_by(code: CodeType) -> set[str]:
    return {each.argval for each in dis.get_instructions(code) if each.opname in _LOADS}


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield from _with_inner(inner)
