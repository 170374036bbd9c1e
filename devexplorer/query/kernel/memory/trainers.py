"""Reads a library trainer's settings from the frames of a failed call, without running any code."""

import re
from functools import reduce
from types import FrameType
from typing import Any

from devexplorer.frameworks.inert import class_names, instance_dict, locals_of, native
from devexplorer.model.training import LIBRARIES, Trainer
from devexplorer.query.kernel.memory.moved import Moved, find_moved
from devexplorer.query.kernel.memory.search import Found


def read_trainer(found: Found, frames: list[FrameType]) -> tuple[Trainer | None, Moved | None]:
    """The outermost trainer in these finished frames, and what it moved to the CPU afterwards."""
    calls = [(frame.f_code.co_name, locals_of(frame)) for frame in frames]
    for trainer in (scope.get("self") for _, scope in calls):
        for name, library in LIBRARIES.items():
            classes = class_names(type(trainer))
            if not (library.trainer and any(re.fullmatch(library.trainer, c) for c in classes)):
                continue
            loops = [scope for function, scope in calls if function == library.evaluation_function]
            gathered = (id(scope[n]) for scope in loops if (n := library.gathered_local) in scope)
            storages = found.storages_of(found.references.reached_from(gathered))
            settings = {field: _setting(trainer, path) for field, path in library.settings.items()}
            record = Trainer(name, bool(loops), sum(s.bytes for s in storages), **settings)
            if not library.moves_to_cpu:
                return record, None
            model, optimizers = (_attribute(trainer, path) for path in library.moves_to_cpu)
            is_fitting = any(function == library.fit_function for function, _ in calls)
            return record, find_moved(found, model, optimizers if is_fitting else [])
    return None, None


def _attribute(trainer: object, path: str) -> Any:
    return reduce(lambda obj, name: instance_dict(obj).get(name), path.split("."), trainer)


def _setting(trainer: object, path: str) -> Any:
    """An integer setting as it is, or a callback as the name of its type."""
    if type(value := _attribute(trainer, path)) is int:
        return value
    return native(type, "__name__", type(value)) if callable(value) else None
