"""Lists what an object holds, with the Python expression for each item. Runs no user code."""

import gc
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import compress, islice, repeat
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from devexplorer.frameworks import adapter_types
from devexplorer.frameworks.base import Step
from devexplorer.frameworks.inert import class_attribute, class_dicts, instance_dict, is_a, native
from devexplorer.model.secrets import has_secret
from devexplorer.model.variable_paths import is_name
from devexplorer.query.kernel.namespace import shell, user_variables

CONTAINER_IDS = frozenset(map(id, (dict, list, tuple, set, frozenset, deque)))
_LEAVES: tuple[type, ...] = (str, bytes, int, float, type(None), type, ModuleType, FunctionType)
_LONGEST_KEY = 60
_LONGEST_PATH = 200
_is_secret = lru_cache(4096)(has_secret)  # each of a model's layers has the same attributes
_NATIVE_ATTRIBUTES = (
    (FunctionType, ("__closure__", "__defaults__", "__kwdefaults__")),
    (MethodType, ("__self__", "__func__")),
    (partial, ("func", "args", "keywords")),
    (BaseException, ("args", "__traceback__", "__cause__", "__context__")),
)


def follow(path: str, template: str) -> str:
    """Extends a path by one step. A very long path is shortened, to keep deep nesting cheap."""
    path = template.replace("{}", path, 1)
    half = _LONGEST_PATH // 2
    return path if len(path) <= _LONGEST_PATH + 1 else f"{path[:half]}…{path[-half:]}"


def steps(obj: Any, limit: int | None = None, only: Container[int] | None = None) -> Iterator[Step]:
    """The objects that `obj` holds, each with a template for the expression that reaches it.

    For a container, `limit` caps the number of items, and `only` selects items by id.
    """
    kind = type(obj)
    # Each container is copied in one C call, so another thread cannot change it meanwhile.
    if is_a(kind, dict):
        for position, (key, value) in enumerate(list(islice(dict.items(obj), limit))):
            if only is not None and id(value) not in only and id(key) not in only:
                continue
            if (literal := _literal(key)) is not None:
                yield f"{{}}[{literal}]", value
            else:
                yield f"list({{}})[{position}]", key
                yield f"list({{}}.values())[{position}]", value
    for base in (list, tuple, deque, set, frozenset):
        if is_a(kind, base):
            holder = "list({})" if base in (set, frozenset) else "{}"
            items = list(islice(base.__iter__(obj), limit))
            chosen = repeat(True) if only is None else map(only.__contains__, map(id, items))
            for position in compress(range(len(items)), chosen):
                yield f"{holder}[{position}]", items[position]
    if id(kind) in CONTAINER_IDS:
        return
    for owner, names in _NATIVE_ATTRIBUTES:
        if is_a(kind, owner):
            yield from ((_attribute(name), native(owner, name, obj)) for name in names)
    if kind is CellType:
        yield from (("{}.cell_contents", value) for value in gc.get_referents(obj))
    yield from _attribute_steps(obj)


def _literal(key: Any) -> str | None:
    """A key as code; or None if it is too long, has no literal, or looks like a secret."""
    kind = type(key)
    if kind is tuple and len(key) > 1 and all(type(p) is not tuple and _literal(p) for p in key):
        return repr(key)
    if kind is int and key.bit_length() < _LONGEST_KEY * 3:
        return repr(key)
    if kind is str and len(key) <= _LONGEST_KEY:
        return None if has_secret(key) else repr(key)
    return repr(key) if key is None or kind is bool or kind is float else None


def _attribute(name: str) -> str:
    return f"{{}}.{name}" if is_name(name) else f"getattr({{}}, {name!r})"


def _entry(table: str, position: int, name: str) -> str:
    """The step to an attribute that `table` has at `position`, without a name that is a secret."""
    return f"list({{}}.{table}.values())[{position}]" if _is_secret(name) else _attribute(name)


@cache
def _attribute_tables() -> list[tuple[str, ...]]:
    return [kind.attribute_tables for kind in adapter_types() if kind.attribute_tables]


def tables_in(state: Container[str]) -> list[str]:
    """The attributes that are registries, such as a torch module's `_parameters`."""
    return [n for names in _attribute_tables() if all(n in state for n in names) for n in names]


def registered_in(obj: object) -> set[int]:
    """The ids of the objects in its registries, such as a module's parameters and layers."""
    state = instance_dict(obj)
    tables = (state[name] for name in tables_in(state) if is_a(type(state[name]), dict))
    return {id(entry) for table in tables for entry in dict.values(table)}


def _attribute_steps(obj: Any) -> Iterator[Step]:
    state = class_dicts(obj)[0] if is_a(type(obj), type) else instance_dict(obj)
    tables = tables_in(state)
    for number, (name, value) in enumerate(list(state.items())):
        if name in tables and is_a(type(value), dict):
            # The object offers this table's entries as attributes, or by index.
            for position, (key, entry) in enumerate(list(dict.items(value))):
                if type(key) is str:
                    indexed = key == str(position) and class_attribute(type(obj), "__getitem__")
                    yield (f"{{}}[{key}]" if indexed else _entry(name, position, key)), entry
        elif type(name) is str:
            yield _entry("__dict__", number, name), value
    for namespace in class_dicts(type(obj)):
        for name, slot in namespace.items() if "__slots__" in namespace else ():
            if type(slot) is MemberDescriptorType:
                try:
                    yield _attribute(name), slot.__get__(obj)
                except (AttributeError, TypeError):
                    continue


def search(
    wanted: Callable[[type], bool], closed: Sequence[type], *, depth: int, width: int, budget: int
) -> tuple[list[tuple[str, object]], bool]:
    """Each path from a variable to a wanted object, shortest first, and whether none was missed.

    `closed` types are not entered, nor are modules, classes and functions, which lead everywhere.
    """
    classified: dict[int, tuple[bool, bool]] = {}  # by the type's id, since a metaclass may hash

    def classify(obj: object) -> tuple[bool, bool]:
        """Whether it is wanted, and whether to enter it."""
        if id(kind := type(obj)) not in classified:
            classified[id(kind)] = wanted(kind), not is_a(kind, *_LEAVES, *closed)
        return classified[id(kind)]

    def holds_only_leaves(obj: Any) -> bool:
        """A quick test that avoids building the paths, which is much slower."""
        is_long = id(type(obj)) in CONTAINER_IDS and len(obj) > width
        return not is_long and not any(any(classify(held)) for held in gc.get_referents(obj))

    found: list[tuple[str, object]] = []
    seen, complete = {id(shell())}, True
    queue = deque((name, value, depth) for name, value in user_variables().items())
    while queue:
        path, obj, remaining = queue.popleft()
        is_wanted, enter = classify(obj)
        if is_wanted:
            found.append((path, obj))
        if not (enter and remaining) or id(obj) in seen or holds_only_leaves(obj):
            continue
        seen.add(id(obj))
        onward = (
            [step for step in steps(obj, width) if any(classify(step[1]))] if budget > 0 else []
        )
        budget -= len(onward)
        complete = complete and budget > 0 and len(onward) < width
        queue += ((follow(path, step), held, remaining - 1) for step, held in onward)
    return found, complete
