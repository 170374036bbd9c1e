"""Finds the statements that add to a variable, and whether they run in the failed loop."""

import ast
from collections.abc import Iterator

from devexplorer.model.failure import Use

_COLLECTING = frozenset(("append", "appendleft", "extend", "insert", "add", "update", "setdefault"))
_JOINING = frozenset(("cat", "concat", "concatenate", "vstack", "hstack", "append"))
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)


def spans(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def in_order(
    node: ast.AST, failing_line: int | None, *, is_repeated: bool, in_loop: bool = False
) -> Iterator[tuple[ast.AST, bool]]:
    """Yield the nodes in evaluation order, each with whether it is in the failing line's loop."""
    yield node, is_repeated
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Assign | ast.AnnAssign):
        children.reverse()  # the value comes before its targets
    if isinstance(node, _LOOPS) and not in_loop:
        in_loop = is_repeated = failing_line is None or spans(node, failing_line)
    for child in children:
        yield from in_order(child, failing_line, is_repeated=is_repeated, in_loop=in_loop)


def changed_by(node: ast.AST) -> Iterator[tuple[str, Use]]:
    """The names that this statement or call adds to, or updates."""
    match node:
        case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in _COLLECTING:
            yield last_name(target), "collected"
        case ast.AugAssign(target=target, value=ast.List()):
            yield last_name(target), "collected"
        case ast.AugAssign(target=target) | ast.Subscript(value=target, ctx=ast.Store()):
            yield last_name(target), "updated"
        case ast.Assign(targets=targets, value=value):
            read = {ast.unparse(part) for part in ast.walk(value) if last_name(part)}
            is_joined = isinstance(value, ast.Call) and last_name(value.func) in _JOINING
            for part in (part for target in targets for part in getattr(target, "elts", [target])):
                if ast.unparse(part) in read:
                    yield last_name(part), "collected" if is_joined else "updated"


def last_name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))
