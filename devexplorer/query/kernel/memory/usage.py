"""What the failed code does with each name, read from its source and never by running it."""

import ast
import linecache
import re
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType

from devexplorer.frameworks.inert import class_dicts, is_a
from devexplorer.model.failure import Use
from devexplorer.query.kernel.namespace import namespaces

_COLLECTING = frozenset(("append", "appendleft", "extend", "insert", "add", "update", "setdefault"))
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Usage:
    """Made from an error's frames, each with its failing line. It holds none of them."""

    def __init__(self, calls: list[tuple[FrameType, int]]) -> None:
        self._uses: dict[tuple[str | None, str], Use] = {}  # by function and name
        self._collected: set[str] = set()
        self._read: set[str] = set()
        self.has_source = False
        for frame, line in calls:
            if frame.f_globals is namespaces()[0] and (tree := _tree_of(frame.f_code)):
                self.has_source = True
                self._note(tree, line)
        self._read |= _globals_behind(self._read)

    def _note(self, tree: ast.AST, failing_line: int) -> None:
        function = tree.name if isinstance(tree, _FUNCTIONS) else None
        for node, is_repeated in _in_order(tree, is_repeated=function is not None):
            if is_repeated:
                self._collected.update(_collected_by(node))
            if isinstance(node, ast.Name):
                is_read = not isinstance(node.ctx, ast.Store)
                use: Use = "assigned" if node.lineno < failing_line else "stale"
                self._uses.setdefault((function, node.id), "read" if is_read else use)
                if function is not None or self._uses[None, node.id] == "read":
                    self._read.add(node.id)

    def of(self, variable: str, path: str = "", function: str | None = None) -> Use:
        """The use of a variable, or of what lies at a path from it."""
        last_name = re.sub(r"(\[[^]]*\])+$", "", path or variable).rpartition(".")[2]
        if last_name in self._collected:
            return "collected"
        if (use := self._uses.get((function, variable))) in ("assigned", "stale"):
            return use
        return "read" if variable in self._read or not self.has_source else "unused"


def _tree_of(code: CodeType) -> ast.AST | None:
    """The cell, or the function within it."""
    try:
        cell = ast.parse("".join(linecache.getlines(code.co_filename)))
    except (SyntaxError, ValueError, RecursionError):
        return None
    if code.co_name == "<module>" or code.co_name.startswith("<cell line"):
        return cell if cell.body else None
    functions = (node for node in ast.walk(cell) if isinstance(node, _FUNCTIONS))
    return next((node for node in functions if node.name == code.co_name), None)


def _in_order(node: ast.AST, *, is_repeated: bool) -> Iterator[tuple[ast.AST, bool]]:
    """The nodes as Python evaluates them, each with whether it may run more than once."""
    yield node, is_repeated
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Assign | ast.AnnAssign):
        children.reverse()  # the value comes before its targets
    is_repeated |= isinstance(node, (ast.For, ast.AsyncFor, ast.While, ast.Lambda, *_FUNCTIONS))
    for child in children:
        yield from _in_order(child, is_repeated=is_repeated)


def _collected_by(node: ast.AST) -> Iterator[str]:
    """The names to which this statement or call adds something."""
    match node:
        case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in _COLLECTING:
            yield _last_name(target)
        case ast.AugAssign(target=target) | ast.Subscript(value=target, ctx=ast.Store()):
            yield _last_name(target)
        case ast.Assign(targets=targets, value=value):
            read = {ast.unparse(part) for part in ast.walk(value) if _last_name(part)}
            stored = (part for target in targets for part in _unpacked(target))
            yield from (_last_name(part) for part in stored if ast.unparse(part) in read)


def _unpacked(target: ast.expr) -> list[ast.expr]:
    return target.elts if isinstance(target, ast.Tuple | ast.List) else [target]


def _last_name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _globals_behind(names: set[str]) -> set[str]:
    """The names that the notebook's own functions and classes use, from these names on."""
    variables, _ = namespaces()
    found, pending = set(names), list(names)
    while pending:
        codes = list(_code_of(variables.get(pending.pop()), variables))
        for code in codes:  # which grows meanwhile
            codes += (inner for inner in code.co_consts if type(inner) is CodeType)
            pending += set(code.co_names) - found
            found.update(code.co_names)
    return found


def _code_of(obj: object, variables: dict[str, object]) -> Iterator[CodeType]:
    """A function's code, past its decorators, or that of a class's or an instance's methods."""
    kind = obj if is_a(type(obj), type) else type(obj)
    pending = [obj, *(member for own in class_dicts(kind) for member in own.values())]  # type: ignore[arg-type]
    seen: set[int] = set()
    while pending:
        if type(function := pending.pop()) is FunctionType and id(function) not in seen:
            seen.add(id(function))
            pending.append(function.__dict__.get("__wrapped__"))
            if function.__globals__ is variables:
                yield function.__code__
