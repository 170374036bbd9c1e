"""Which of the notebook's variables code may read without naming them itself."""

import builtins
import dis
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from types import CodeType, FunctionType
from typing import Any

from devexplorer.frameworks.inert import class_names, is_a
from devexplorer.query.kernel.memory.heap import instances_of

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")


class Reads:
    """Follows names into the notebook's own functions and classes, by their bytecode."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables = variables
        self._unfollowed: dict[str, list[CodeType]] = defaultdict(list)  # by function or class
        for function in instances_of([FunctionType]):
            if function.__globals__ is variables:
                self._unfollowed[_defined_as(function)] += _with_inner(function.__code__)
        self.in_any_function = {
            name for codes in self._unfollowed.values() for code in codes for name in code.co_names
        }
        self.may_be_any = False

    def follow(self, name: str) -> set[str]:
        """What using this name may read, beyond what the names followed so far did."""
        found, pending = set[str](), [name]
        while pending:
            for definition in self._definitions(pending.pop()):
                for code in self._unfollowed.pop(definition, ()):
                    loaded = {i.argval for i in dis.get_instructions(code) if i.opname in _LOADS}
                    self.note(loaded, code.co_names)
                    pending += loaded - found
                    found |= loaded
        return found

    def note(self, names: Collection[str], attributes: Collection[str]) -> None:
        """Code with these names and attributes may run. It may look variables up by text."""
        ways_in = (globals, eval, exec, self._variables, sys.modules.get("__main__", globals))
        # By value, since many notebooks have an `eval` of their own.
        values = (self._variables.get(name, vars(builtins).get(name)) for name in names)
        self.may_be_any |= (
            any(value is way for value in values for way in ways_in)
            or "user_ns" in attributes
            or ("sys" in names and "modules" in attributes)
        )

    def _definitions(self, name: str) -> list[str]:
        value: Any = self._variables.get(name)
        if type(value) is FunctionType:
            return [name, _defined_as(value)]
        classes = class_names(value if is_a(type(value), type) else type(value))
        return [name, *(each.split(".")[1] for each in classes if each.startswith("__main__."))]


def _defined_as(function: FunctionType) -> str:
    """The top-level function or class that it is, or is part of."""
    return str.partition(function.__qualname__, ".")[0]


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield from _with_inner(inner)
