"""What a record's field declares about itself, in its annotation.

Joining, cleaning, redaction, the checks on a file and the tables' columns follow from these marks.
"""

from collections.abc import Iterator
from dataclasses import fields
from enum import Enum, auto
from typing import Annotated, Any, get_args, get_origin

from devexplorer.model.memo import cache_by_class


class Origin(Enum):
    """Where a value on a live machine comes from. Of several, the first named comes first."""

    NVML = auto()
    GPM = auto()  # NVML's performance counters, each a mean since the previous sample
    CUDA = auto()  # the one-shot CUDA helper
    KERNEL = auto()  # the user's own process
    DERIVED = auto()  # worked out from other values, or added after the join


class Privacy(Enum):
    """What kind of text a field has. Each text field must choose, through the aliases below.

    Wherever a record leaves the process, `cleaning.py` masks the secrets in all but keywords.
    The aliases say what redaction does on top of that.
    """

    KEYWORD = auto()
    TEXT = auto()
    PROSE = auto()
    MESSAGE = auto()
    HOST = auto()
    USER = auto()
    WORKER = auto()
    FILE = auto()
    PRIVATE = auto()
    CODE = auto()
    COMMAND = auto()
    PROPERTY = auto()


class Mark(Enum):
    DEVICE_ID = auto()  # the field holds a `Device.id`, or for a link perhaps a `Nic.id`
    NO_COLUMN = auto()  # the record's table leaves the field out


# One of devexplorer's own words, which identifies nobody. Redaction keeps it.
Keyword = Annotated[str, Privacy.KEYWORD]
# Text from outside. Redaction replaces the UUIDs, home folders and quoted keys in it.
Text = Annotated[str, Privacy.TEXT]
# The same, and host names too. In other texts a host called "gpu" would spoil our own words.
Prose = Annotated[str, Privacy.PROSE]
# Prose from an error, which also loses its network addresses.
Message = Annotated[str, Privacy.MESSAGE]
# Names, each of which gets a numbered stand-in.
HostName = Annotated[str, Privacy.HOST]
UserName = Annotated[str, Privacy.USER]
WorkerName = Annotated[str, Privacy.WORKER]
# The path of a file of the user's code, which gets one too; or a cell's name, which is kept.
SourceFile = Annotated[str, Privacy.FILE]
# Left out altogether.
Private = Annotated[str, Privacy.PRIVATE]
# A line of the user's code. Redaction leaves it out.
Code = Annotated[str, Privacy.CODE]
# A command line. Its arguments never leave the process, and redaction leaves out its program too.
Command = Annotated[str, Privacy.COMMAND]
# An id may be the start of a UUID.
DeviceId = Annotated[str, Privacy.TEXT, Mark.DEVICE_ID]


@cache_by_class
def marks(record: type) -> dict[str, tuple[Enum, ...]]:
    """Each field of a record class, in order, with what it declares."""
    return {field.name: tuple(_marks_in(field.type)) for field in fields(record)}


@cache_by_class
def marked(record: type, mark: Enum) -> tuple[str, ...]:
    """The names of a record class's fields that declare `mark`."""
    return tuple(name for name, its in marks(record).items() if mark in its)


def origins(record: type, name: str) -> tuple[Origin, ...]:
    """Where a field's value comes from, in order."""
    return tuple(mark for mark in marks(record)[name] if isinstance(mark, Origin))


def privacy(record: type, name: str) -> Privacy | None:
    """What kind of text a field has, or None if the field has not chosen."""
    return next((mark for mark in marks(record)[name] if isinstance(mark, Privacy)), None)


def leaf_types(annotation: Any) -> set[Any]:
    """The classes that an annotation allows, inside any unions and tuples."""
    if get_origin(annotation) is Annotated:
        return leaf_types(get_args(annotation)[0])
    if inner := get_args(annotation):
        return set().union(*map(leaf_types, inner))
    return {annotation} if isinstance(annotation, type) else set()


def _marks_in(annotation: Any) -> Iterator[Enum]:
    if get_origin(annotation) is Annotated:
        annotation, *own = get_args(annotation)
        yield from own
    for inner in get_args(annotation):
        yield from _marks_in(inner)
