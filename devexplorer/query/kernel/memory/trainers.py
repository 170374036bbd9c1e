"""Reads a library trainer's settings from the frames of a failed call, without running any code."""

import re
from functools import reduce
from types import FrameType
from typing import Any

from devexplorer.frameworks.inert import class_names, instance_dict, locals_of, native
from devexplorer.model.training import LIBRARIES, Trainer
from devexplorer.query.kernel.memory.search import Found


def read_trainer(found: Found, frames: list[FrameType]) -> Trainer | None:
    """The outermost trainer in these finished frames."""
    calls = [(frame.f_code.co_name, locals_of(frame)) for frame in frames]
    for trainer in (scope.get("self") for _, scope in calls):
        for name, library in LIBRARIES.items():
            classes = class_names(type(trainer))
            if not (library.trainer and any(re.fullmatch(library.trainer, c) for c in classes)):
                continue
            loops = [scope for function, scope in calls if function == library.evaluation_function]
            gathered = (id(scope[n]) for scope in loops if (n := library.gathered_local) in scope)
            storages = found.storages_of(found.references.reached_from(gathered))
            return Trainer(
                name,
                is_evaluating=bool(loops),
                gathered_bytes=sum(storage.bytes for storage in storages),
                **{field: _setting(trainer, path) for field, path in library.settings.items()},
            )
    return None


def _setting(trainer: object, path: str) -> Any:
    """An integer setting as it is, or a callback as the name of its type."""
    value = reduce(lambda obj, name: instance_dict(obj).get(name), path.split("."), trainer)
    if type(value) is int:
        return value
    return native(type, "__name__", type(value)) if callable(value) else None
