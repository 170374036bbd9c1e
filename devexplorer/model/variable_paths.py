"""Checks and formats the paths to variables, such as `runs[0].model`, for use in a fix."""

import ast
import re
from keyword import iskeyword
from unicodedata import is_normalized

# The syntax that a path may contain, as in `list(seen.values())[0].outs[-1]`.
_STEPS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)
_PATH_PARTS = (
    *(*_STEPS, ast.Slice, ast.Constant, ast.Tuple, ast.Load),
    *(ast.UnaryOp, ast.unaryop, ast.BinOp, ast.operator),
)
_PATH_CALLS = ("globals", "list", "getattr", "values")


def is_name(text: str) -> bool:
    """Whether the text is a valid name for a variable or an attribute."""
    return text.isidentifier() and not iskeyword(text)


def as_name(holder: str) -> str:
    """A variable's name in backticks. A description, such as "the last error", stays as it is."""
    return holder if " " in holder else f"`{holder}`"


def as_typed(path: str, variable: str) -> str:
    """The path as valid code. A variable created through `globals()` may have any name."""
    # Python normalizes a name that is typed, so a micro sign would become a Greek mu.
    if is_name(variable) and variable.isprintable() and is_normalized("NFKC", variable):
        return path
    start = rf"^((?:list\(|getattr\()*){re.escape(variable)}"
    return re.sub(start, lambda match: f"{match[1]}globals()[{variable!r}]", path)


def is_path(text: str) -> bool:
    """Whether the text is only a path. Text from a file may be any code, and must not run."""
    try:
        tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    if not (text.isprintable() and isinstance(tree, _STEPS)):  # `bert-base` is no subtraction
        return False
    return all(
        getattr(node.func, "id", getattr(node.func, "attr", None)) in _PATH_CALLS
        if isinstance(node, ast.Call)
        else isinstance(node, _PATH_PARTS)
        for node in ast.walk(tree)
    )


def ends_in_a_call(path: str) -> bool:
    """Assigning to such a path has no effect: `list(x.values())[0]` is an item of a copy."""
    return re.search(r"\)(\[\d+\])?$", path) is not None
