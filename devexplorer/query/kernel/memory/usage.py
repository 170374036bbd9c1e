"""Reads the failed code's source to see how it uses each name, and above all what it adds to.

This only decides what a finding blames. No fix relies on it to be safe.
"""

import ast
import inspect
import linecache
import math
import re
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType

from devexplorer.frameworks.inert import class_dicts
from devexplorer.model.failure import ResultOwner, Use
from devexplorer.query.kernel.memory.growth import FUNCTIONS, changed_by, in_order, last_name, spans
from devexplorer.query.kernel.memory.path_starts import is_users_code
from devexplorer.query.kernel.namespace import namespaces
from devexplorer.query.kernel.steps import steps

_COMPREHENSIONS = (ast.ListComp, ast.DictComp, ast.GeneratorExp)
_MAGICS = ("run_cell_magic", "run_line_magic")


class Usage:
    """Built from an error's frames, each with its failing line, and from the model's hooks."""

    def __init__(self, calls: list[tuple[FrameType, int]], hooks: Iterable[object]) -> None:
        self.is_in_comprehension = False
        self._repeated: dict[str, Use] = {}
        self._changed: set[str] = set()
        # By function and name: the first use from the failing statement on, and earlier stores.
        self._uses: dict[tuple[str | None, str], Use] = {}
        self._set_before: set[tuple[str | None, str]] = set()
        self._in_functions: set[str] = set()
        self._modules: set[str] = set()
        running = [(f.f_code, line) for f, line in calls if is_users_code(f.f_globals)]
        hooked = {hook.__code__ for hook in hooks if type(hook) is FunctionType}
        for code, line in (*running, *((code, None) for code in hooked)):
            self.is_in_comprehension |= bool(line and code.co_flags & inspect.CO_GENERATOR)
            if code.co_flags & inspect.CO_OPTIMIZED:
                self._follow(code.co_names)
            if tree := _tree_of(code):
                self._note(tree, line)

    def _note(self, tree: ast.AST, failing_line: int | None) -> None:
        function = getattr(tree, "name", "<lambda>") if isinstance(tree, FUNCTIONS) else None
        is_before = failing_line is not None
        body = getattr(tree, "body", [])
        for statement in body if isinstance(body, list) else [body]:
            is_before = is_before and (statement.end_lineno or 0) < (failing_line or 0)
            for node, is_repeated in in_order(statement, failing_line, is_repeated=bool(function)):
                changes = dict(changed_by(node))
                self._repeated |= changes if is_repeated else {}
                self._changed.update(() if is_before else changes)
                if isinstance(node, ast.Name):
                    self._note_name(node, function, failing_line or math.inf, is_before=is_before)
                elif isinstance(node, ast.AugAssign) and not is_before:
                    self._uses.setdefault((function, ast.unparse(node.target)), "updated")
                elif isinstance(node, _COMPREHENSIONS) and failing_line and function != "forward":
                    self.is_in_comprehension |= spans(node, failing_line)
                elif isinstance(node, ast.Call) and last_name(node.func) in _MAGICS:
                    # The code under `%%time` and the like is only a string in the cell.
                    texts = (str(a.value) for a in node.args[1:] if isinstance(a, ast.Constant))
                    for inner in filter(None, map(_parsed, texts)):
                        self._note(inner, None)

    def _note_name(
        self, name: ast.Name, function: str | None, failing_line: float, *, is_before: bool
    ) -> None:
        key, is_stored = (function, name.id), isinstance(name.ctx, ast.Store)
        if is_before:
            self._set_before.update([key] * is_stored)
        elif is_stored:
            is_set = name.lineno < failing_line or key in self._set_before
            self._uses.setdefault(key, "assigned" if is_set else "stale")
        elif self._uses.setdefault(key, "read") == "read" and function is None:
            self._follow(_names_in(namespaces()[0].get(name.id)))

    def _follow(self, names: Iterable[str]) -> None:
        """Record the names that a function uses, and those in the notebook functions it calls."""
        pending = list(names)
        while pending:
            if (name := pending.pop()) not in self._in_functions:
                self._in_functions.add(name)
                pending += _names_in(namespaces()[0].get(name))

    def note_module(self, file: str) -> None:
        """Read all of a module's functions, since any of them may have filled its globals."""
        if file not in self._modules and (tree := _parsed("".join(linecache.getlines(file)))):
            functions = (node for node in ast.walk(tree) if isinstance(node, FUNCTIONS))
            for node in (node for function in functions for node in ast.walk(function)):
                self._repeated.update(changed_by(node))
        self._modules.add(file)

    def of(self, owner: ResultOwner) -> Use | None:
        if owner.form == "cache":
            return "collected"
        was_set = (owner.function, owner.variable) in self._set_before
        use = self._first_use(owner.variable, owner.function) or ("assigned" if was_set else None)
        return self._repeated.get(_last_name(owner.path), use)

    def is_needed(self, variable: str, function: str | None = None) -> bool:
        """Whether the failing statement, or one after it, seems to use the value."""
        return self._first_use(variable, function) not in (None, "stale")

    def is_added_to(self, variable: str) -> bool:
        return _last_name(variable) in self._changed

    def _first_use(self, variable: str, function: str | None) -> Use | None:
        is_read = function is None and _last_name(variable) in self._in_functions
        return self._uses.get((function, variable), "read" if is_read else None)


def _last_name(path: str) -> str:
    return re.sub(r"(\[[^]]*\])+$", "", path).rpartition(".")[2]


def _names_in(value: object) -> Iterator[str]:
    """The names used by this notebook function, one that it wraps, or this object's methods."""
    own = (each for each in class_dicts(type(value)) if each.get("__module__") == "__main__")
    methods = (method for namespace in own for method in namespace.values())
    wrapped = (held for _, held in steps(value, 0))
    for function in (value, *wrapped, *methods):
        if type(function) is FunctionType and function.__globals__ is namespaces()[0]:
            yield from function.__code__.co_names


def _parsed(source: str) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _tree_of(code: CodeType) -> ast.AST | None:
    """The syntax tree of the cell, or of the function in it."""
    cell = _parsed("".join(linecache.getlines(code.co_filename)))
    if cell is None or code.co_name == "<module>" or code.co_name.startswith("<cell line"):
        return cell
    functions = (node for node in ast.walk(cell) if isinstance(node, FUNCTIONS))
    named = [node for node in functions if getattr(node, "name", "<lambda>") == code.co_name]
    return min(named, key=lambda node: abs(node.lineno - code.co_firstlineno), default=None)
