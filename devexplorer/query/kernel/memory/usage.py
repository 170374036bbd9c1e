"""What the failed code does with each name, read from its source and never by running it."""

import ast
import inspect
import linecache
import math
import re
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType

from devexplorer.model.failure import Use
from devexplorer.query.kernel.memory.reads import Reads
from devexplorer.query.kernel.namespace import namespaces

_COLLECTING = frozenset(("append", "appendleft", "extend", "insert", "add", "update", "setdefault"))
_JOINING = frozenset(("cat", "concat", "concatenate", "vstack", "hstack", "append"))
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_COMPREHENSIONS = (ast.ListComp, ast.DictComp, ast.GeneratorExp)
_MAGICS = ("run_cell_magic", "run_line_magic")


class Usage:
    """Made from an error's frames, each with its failing line, and its model's hooks."""

    def __init__(self, calls: list[tuple[FrameType, int]], hooks: Iterable[object]) -> None:
        variables, _ = namespaces()
        self._first_uses: dict[tuple[str | None, str], Use] = {}  # by function and name
        self._repeated: dict[str, Use] = {}
        self._reads = Reads(variables)
        # Any of the notebook's functions may have been called: as a hook, say, or by a library.
        self._read = set(self._reads.in_any_function)
        has_source = self.is_in_comprehension = False
        for frame, line in calls:
            if frame.f_globals is variables and (tree := _tree_of(frame.f_code)):
                has_source = True
                self.is_in_comprehension |= bool(frame.f_code.co_flags & inspect.CO_GENERATOR)
                self._note(tree, line)
        for code in {hook.__code__ for hook in hooks if type(hook) is FunctionType}:
            if tree := _tree_of(code):
                self._note(tree, None)
        self._reads.may_be_any |= not has_source

    def _note(self, tree: ast.AST, failing_line: int | None) -> None:
        function = getattr(tree, "name", "<lambda>") if isinstance(tree, _FUNCTIONS) else None
        self._reads.note(
            {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)},
            {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)},
        )
        for node, is_repeated in _in_order(tree, failing_line, is_repeated=function is not None):
            if is_repeated:
                self._repeated.update(_changed_by(node))
            if isinstance(node, ast.Name):
                use: Use = "assigned" if node.lineno < (failing_line or math.inf) else "stale"
                is_stored = isinstance(node.ctx, ast.Store)
                self._first_uses.setdefault((function, node.id), use if is_stored else "read")
                for name in () if is_stored else self._reads.follow(node.id):
                    self._first_uses.setdefault((None, name), "read")
            elif isinstance(node, _COMPREHENSIONS) and failing_line and function != "forward":
                self.is_in_comprehension |= _spans(node, failing_line)
            elif isinstance(node, ast.Call) and _last_name(node.func) in _MAGICS:
                self._note_magic(node)
            elif function is None and _takes_the_scope(node):
                self._reads.may_be_any = True

    def _note_magic(self, call: ast.Call) -> None:
        """The code under `%%time` and the like is only a string in the cell."""
        for text in (str(each.value) for each in call.args[1:] if isinstance(each, ast.Constant)):
            self._read.update(re.findall(r"\w+", text))
            if tree := _parsed(text):
                self._note(tree, None)

    def of(self, variable: str, path: str = "", function: str | None = None) -> Use:
        """The use of a variable, or of what lies at a path from it."""
        last_name = re.sub(r"(\[[^]]*\])+$", "", path or variable).rpartition(".")[2]
        is_read = variable in self._read or self._reads.may_be_any
        first_use = self._first_uses.get((function, variable), "read" if is_read else "unused")
        return self._repeated.get(last_name, first_use)


def _takes_the_scope(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="vars" | "locals"), args=[]):
            return True
    return False


def _parsed(source: str) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _tree_of(code: CodeType) -> ast.AST | None:
    """The cell, or the function within it."""
    cell = _parsed("".join(linecache.getlines(code.co_filename)))
    if cell is None or not cell.body:
        return None
    if code.co_name == "<module>" or code.co_name.startswith("<cell line"):
        return cell
    functions = (node for node in ast.walk(cell) if isinstance(node, _FUNCTIONS))
    named = [node for node in functions if getattr(node, "name", "<lambda>") == code.co_name]
    return min(named, key=lambda node: abs(node.lineno - code.co_firstlineno), default=None)


def _spans(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _in_order(
    node: ast.AST, failing_line: int | None, *, is_repeated: bool, in_loop: bool = False
) -> Iterator[tuple[ast.AST, bool]]:
    """The nodes as Python evaluates them, each with whether it repeats with the failing line."""
    yield node, is_repeated
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Assign | ast.AnnAssign):
        children.reverse()  # the value comes before its targets
    if isinstance(node, _LOOPS) and not in_loop:
        in_loop = is_repeated = failing_line is None or _spans(node, failing_line)
    for child in children:
        yield from _in_order(child, failing_line, is_repeated=is_repeated, in_loop=in_loop)


def _changed_by(node: ast.AST) -> Iterator[tuple[str, Use]]:
    """The names that this statement or call adds to, or updates."""
    match node:
        case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in _COLLECTING:
            yield _last_name(target), "collected"
        case ast.AugAssign(target=target, value=ast.List()):
            yield _last_name(target), "collected"
        case ast.AugAssign(target=target) | ast.Subscript(value=target, ctx=ast.Store()):
            yield _last_name(target), "updated"
        case ast.Assign(targets=targets, value=value):
            read = {ast.unparse(part) for part in ast.walk(value) if _last_name(part)}
            is_joined = isinstance(value, ast.Call) and _last_name(value.func) in _JOINING
            for part in (part for target in targets for part in _unpacked(target)):
                if ast.unparse(part) in read:
                    yield _last_name(part), "collected" if is_joined else "updated"


def _unpacked(target: ast.expr) -> list[ast.expr]:
    return target.elts if isinstance(target, ast.Tuple | ast.List) else [target]


def _last_name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))
