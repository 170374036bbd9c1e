"""Parses a cell, and finds the statements that decide how it uses a name."""

import ast
import linecache
from collections.abc import Iterator
from types import CodeType

from devexplorer.model.failure import Use

_COLLECTING = frozenset(("append", "appendleft", "extend", "insert", "add", "update", "setdefault"))
_JOINING = frozenset(("cat", "concat", "concatenate", "vstack", "hstack", "append"))
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)


def parsed(source: str) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def tree_of(code: CodeType) -> ast.AST | None:
    """The cell, or the function within it."""
    cell = parsed("".join(linecache.getlines(code.co_filename)))
    if cell is None or not cell.body:
        return None
    if code.co_name == "<module>" or code.co_name.startswith("<cell line"):
        return cell
    functions = (node for node in ast.walk(cell) if isinstance(node, FUNCTIONS))
    named = [node for node in functions if getattr(node, "name", "<lambda>") == code.co_name]
    return min(named, key=lambda node: abs(node.lineno - code.co_firstlineno), default=None)


def spans(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def in_order(
    node: ast.AST, failing_line: int | None, *, is_repeated: bool, in_loop: bool = False
) -> Iterator[tuple[ast.AST, bool]]:
    """The nodes as Python evaluates them, each with whether it repeats with the failing line."""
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
            for part in (part for target in targets for part in _unpacked(target)):
                if ast.unparse(part) in read:
                    yield last_name(part), "collected" if is_joined else "updated"


def _unpacked(target: ast.expr) -> list[ast.expr]:
    return target.elts if isinstance(target, ast.Tuple | ast.List) else [target]


def last_name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def only_defined(tree: ast.AST, failing_line: int | None) -> set[ast.AST]:
    """The bodies of the functions that were defined by then, which run only once called."""
    functions = (node for node in ast.walk(tree) if isinstance(node, FUNCTIONS))
    defined = (node for node in functions if node.lineno <= (failing_line or 0))
    return {node for function in defined for node in ast.walk(function)}


def only_tested(tree: ast.AST) -> set[ast.AST]:
    """Each `globals` in `'model' in globals()`, which reads no value, and its call."""
    found = set[ast.AST]()
    for node in ast.walk(tree):
        match node:
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[ast.Call(args=[]) as call]):
                if last_name(call.func) in ("globals", "locals", "vars"):
                    found |= {call, call.func}
    return found


def uncertain_stores(tree: ast.AST, failing_line: int | None) -> set[ast.Name]:
    """Those in only one branch of an `if`, which may leave the old value, as for a best model."""
    found = set[ast.Name]()
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and not (failing_line and spans(node, failing_line)):
            taken, other = (_stores_in(branch) for branch in (node.body, node.orelse))
            in_one = {name.id for name in taken} ^ {name.id for name in other}
            found.update(name for name in (*taken, *other) if name.id in in_one)
    return found


def _stores_in(statements: list[ast.stmt]) -> list[ast.Name]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return [n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
