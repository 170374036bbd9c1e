"""Finds the objects that a failing expression uses, by parsing its source. It runs no code."""

import ast
import linecache
from collections.abc import Iterator, Mapping
from itertools import islice
from types import TracebackType
from typing import Any, NamedTuple

from devexplorer.frameworks.inert import locals_of
from devexplorer.query.kernel.memory.path_starts import has_readable_locals
from devexplorer.query.kernel.steps import follow, steps

WIDEST = 1000  # the most items that are inspected in one container


class Operand(NamedTuple):
    path: str
    value: object
    parent: object


def operands(call: TracebackType) -> list[Operand]:
    """Each variable, attribute and item in the expression that this call stopped in."""
    frame = call.tb_frame
    positions = islice(frame.f_code.co_positions(), max(call.tb_lasti, 0) // 2, None)
    first_line, last_line, first_column, last_column = next(positions, (None,) * 4)
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError, RecursionError):
        return []
    if first_line is None or last_line is None or first_column is None or last_column is None:
        return []
    scope: Mapping[str, Any] = frame.f_globals
    if has_readable_locals(frame):
        scope = {**scope, **locals_of(frame)}
    # A method's call starts at the line of its name, which may be below its object's.
    ends_there = (
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.expr | ast.stmt)
        and (node.end_lineno, node.end_col_offset) == (last_line, last_column)
        and (node.lineno, node.col_offset) <= (first_line, first_column)
    )
    failing = max(ends_there, key=lambda node: (node.lineno, node.col_offset), default=None)
    return list(_within(failing, scope)) if failing else []


def _within(node: ast.AST, scope: Mapping[str, Any]) -> Iterator[Operand]:
    if found := _resolved(node, scope):
        yield found
    else:  # a method call or a slice, for example: use its object and its arguments
        for child in ast.iter_child_nodes(node):
            yield from _within(child, scope)


def _resolved(node: ast.AST, scope: Mapping[str, Any]) -> Operand | None:
    match node:
        case ast.Name(id=name) if name in scope:
            return Operand(name, scope[name], None)
        case ast.Attribute(value=inner, attr=name):
            step = f"{{}}.{name}"
        case ast.Subscript(value=inner, slice=ast.Constant(value=key)):
            step = f"{{}}[{key!r}]"
        case ast.Subscript(value=inner, slice=ast.Name(id=name)) if _is_key(scope.get(name)):
            step = f"{{}}[{scope[name]!r}]"
        case _:
            return None
    if (outer := _resolved(inner, scope)) is None:
        return None
    for way, held in steps(outer.value, WIDEST):
        if way == step:
            return Operand(follow(outer.path, step), held, outer.value)
    return None


def _is_key(value: object) -> bool:
    return type(value) is str or (type(value) is int and 0 <= value < WIDEST)
