"""The notebook's variables, and the steps from an object to what it holds. Runs no user code."""

import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from devexplorer.frameworks.inert import class_dicts, instance_dict, is_a

# A template in which "{}" stands for the holder's path, and what the step leads to.
Step = tuple[str, object]

_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_LONGEST_KEY = 60


def shell() -> Any:
    """The running IPython shell, or None. It never imports IPython."""
    module = sys.modules.get("IPython.core.interactiveshell")
    return module and module.InteractiveShell._instance


def user_variables() -> dict[str, object]:
    """The user's own names: not `Out`, `_` and the others that IPython puts there."""
    if (ipython := shell()) is None:
        variables, hidden = vars(sys.modules["__main__"]), {}
    else:
        variables, hidden = ipython.user_ns, ipython.user_ns_hidden
    return {
        name: value
        for name, value in list(variables.items())
        if type(name) is str
        and not name.startswith("__")
        and not (name in hidden and hidden[name] is value)
    }


def follow(path: str, template: str) -> str:
    return template.replace("{}", path, 1)


def steps(obj: Any, limit: int | None = None) -> Iterator[Step]:
    """What `obj` holds, each with the way to type it. At most `limit` items of a container."""
    kind = type(obj)
    # Each container is copied in one C call, so another thread cannot change it meanwhile.
    if is_a(kind, dict):
        for position, (key, value) in enumerate(list(islice(dict.items(obj), limit))):
            if (literal := _literal(key)) is not None:
                yield f"{{}}[{literal}]", value
            else:
                yield f"list({{}})[{position}]", key
                yield f"list({{}}.values())[{position}]", value
    for base in (list, tuple, deque, set, frozenset):
        if is_a(kind, base):
            holder = "list({})" if base in (set, frozenset) else "{}"
            for position, value in enumerate(list(islice(base.__iter__(obj), limit))):
                yield f"{holder}[{position}]", value
    if not any(kind is plain for plain in (dict, list, tuple, set, OrderedDict, defaultdict)):
        yield from _attribute_steps(obj)


def _literal(key: Any) -> str | None:
    kind = type(key)
    if kind is tuple and len(key) > 1 and all(type(p) is not tuple and _literal(p) for p in key):
        return repr(key)
    if kind is int and key.bit_length() < _LONGEST_KEY * 3:
        return repr(key)
    if kind is str and len(key) <= _LONGEST_KEY:
        return repr(key)
    return repr(key) if key is None or kind is bool or kind is float else None


def _attribute(name: str) -> str:
    return f"{{}}.{name}" if name.isidentifier() else f"getattr({{}}, {name!r})"


def _attribute_steps(obj: object) -> Iterator[Step]:
    state = instance_dict(obj)
    is_torch_module = all(table in state for table in _MODULE_TABLES)
    for name, value in list(state.items()):
        if is_torch_module and name in _MODULE_TABLES and is_a(type(value), dict):
            # torch.nn.Module offers these tables' entries as attributes, or by index.
            for key, entry in list(dict.items(value)):
                if type(key) is str:
                    yield (f"{{}}[{key}]" if key.isdigit() else _attribute(key)), entry
        elif type(name) is str:
            yield _attribute(name), value
    for namespace in class_dicts(type(obj)):
        for name, slot in namespace.items() if "__slots__" in namespace else ():
            if type(slot) is MemberDescriptorType:
                try:
                    yield _attribute(name), slot.__get__(obj)
                except (AttributeError, TypeError):
                    continue


def search(
    wanted: Callable[[type], bool], closed: Iterable[type], *, depth: int, width: int, budget: int
) -> tuple[list[tuple[str, object]], bool]:
    """Each path from a variable to a wanted object, shortest first, and whether `budget` held.

    `closed` types are not entered, nor are modules, classes and functions, which lead everywhere.
    """
    leaves = (str, bytes, int, float, type(None), type, ModuleType, FunctionType, *closed)
    verdicts: dict[int, tuple[bool, bool]] = {}  # by the type's id, since a metaclass may hash
    found: list[tuple[str, object]] = []
    seen = {id(shell())}
    level: list[tuple[str, object]] = list(user_variables().items())
    for remaining in range(depth, -1, -1):
        holders = []
        for path, obj in level:
            kind = type(obj)
            if id(kind) not in verdicts:
                verdicts[id(kind)] = wanted(kind), is_a(kind, *leaves)
            is_wanted, is_leaf = verdicts[id(kind)]
            if is_wanted:
                found.append((path, obj))
            if not is_leaf and id(obj) not in seen:
                seen.add(id(obj))
                holders.append((path, obj))
        level = []
        for path, obj in holders if remaining else ():
            if len(level) < budget:
                level += [(follow(path, step), held) for step, held in steps(obj, width)]
        budget -= len(level)
    return found, budget > 0
