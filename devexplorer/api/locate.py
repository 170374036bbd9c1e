"""`dx.locate()`: which device an array is on, and in what kind of memory."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from devexplorer.api.devices import devices_at
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.records import Device
from devexplorer.model.secrets import code_without_secrets
from devexplorer.model.text import printable
from devexplorer.model.units import size
from devexplorer.query.kernel.namespace import user_variables
from devexplorer.query.kernel.pointers import MemoryLocation, Registration, find_locations
from devexplorer.render.formatting import cuda_name, unreadable
from devexplorer.render.text.columns import columns

_MAX_NAMED = 5
_WHY_MISSED = {
    "plain tensor": "`.to()` and `.cuda()` do not move a tensor that is a plain attribute. Add it"
    " with `register_buffer`, or make it an `nn.Parameter`.",
    "plain container": "`.to()` and `.cuda()` do not move the contents of a plain list or dict. Use"
    " `nn.ModuleList`, `nn.ModuleDict` or `nn.ParameterList`.",
}


@dataclass(frozen=True, slots=True, repr=False)
class Location:
    """The location of an array or address. For a container, `parts` has one for each array.

    A field on which the parts differ is None, except `kind`, which is then "mixed".
    """

    path: str
    kind: str
    device: str | None
    ordinal: int | None
    uuid: str | None
    size_bytes: int | None
    address: int | None = None
    allocation_address: int | None = None
    allocation_bytes: int | None = None
    parts: tuple["Location", ...] = ()
    _numbered: str | None = None
    _notes: tuple[str, ...] = ()
    _registration: Registration | None = None

    @property
    def groups(self) -> dict[str, tuple["Location", ...]]:
        """The arrays by device. The device with most of the parameters or arrays comes first.

        >>> import numpy
        >>> list(dx.locate([numpy.zeros(4), numpy.ones(4)]).groups)
        ['cpu']
        """
        found = defaultdict(list)
        for part in self.parts or (self,):
            found[str(part.device)].append(part)
        ranked = sorted(found.items(), key=lambda item: _weight(item[1]), reverse=True)
        return {device: tuple(parts) for device, parts in ranked}

    @property
    def odd(self) -> tuple["Location", ...]:
        """The arrays that are not on the first device of `groups`.

        >>> import numpy
        >>> dx.locate([numpy.zeros(4), numpy.ones(4)]).odd
        ()
        """
        return tuple(part for parts in list(self.groups.values())[1:] for part in parts)

    def __repr__(self) -> str:
        if not self.parts:
            return printable(self._sentence())
        rows = [
            (_where(its[0]), ", ".join(sorted({p.kind for p in its})), len(its), size(_bytes(its)))
            for its in self.groups.values()
        ]
        main = rows[0][0]
        lines = [f"{p.path} is on {_where(p)}, not on {main}." for p in self.odd[:_MAX_NAMED]]
        if len(self.odd) > _MAX_NAMED:
            lines.append(f"... and {len(self.odd) - _MAX_NAMED} more.")
        kinds = {part._registration for part in self.odd}
        lines += [why for kind, why in _WHY_MISSED.items() if kind in kinds]
        table = columns(("Where", "Memory", "Arrays", "Size"), rows)
        lines = lines or [f"All arrays in {self.path} are on {main}."]
        return "\n".join([*map(printable, (*lines, *self._notes)), table])

    def _sentence(self) -> str:
        amount = "" if self.size_bytes is None else f"{size(self.size_bytes)} of "
        sentence = f"{self.path} is on {_where(self)}: {amount}{self.kind} memory"
        if self.allocation_address and self.allocation_bytes:
            end = self.allocation_address + self.allocation_bytes
            span = f"{self.allocation_address:#x} to {end:#x}"
            sentence += f", in an allocation of {size(self.allocation_bytes)} ({span})"
        return sentence


def _bytes(parts: "list[Location] | tuple[Location, ...]") -> int:
    return sum(part.size_bytes or 0 for part in parts)


def _weight(parts: list[Location]) -> tuple[int, int, int]:
    return sum(part._registration == "registered" for part in parts), len(parts), _bytes(parts)


def _where(part: Location) -> str:
    return str(part.device) + ("" if part.ordinal is None else f" ({part._numbered})")


def locate(obj: object) -> Location:
    """Return the device of an array or address, and its kind of memory.

    The kind is device, pinned, managed or pageable. For a model or a container, the result groups
    the arrays by device and lists those that are on a different device from the rest.

    >>> import numpy
    >>> dx.locate(numpy.zeros(4)).kind
    'pageable'
    """
    name = next((name for name, value in user_variables().items() if value is obj), "obj")
    return locate_as(obj, name)


def locate_as(obj: object, name: str) -> Location:
    """Like `locate`, with the name to use for the object in messages."""
    name = code_without_secrets(name)
    locations, unavailable = find_locations(obj, name)
    notes = tuple(map(unreadable, unavailable))
    if not locations:
        advice = notes or ["Pass an array, an address, or a model or container with arrays in it."]
        problem = f"This {type(obj).__name__} contains no array that has memory."
        raise DevExplorerError(" ".join([problem, *advice]))
    devices = devices_at(location.place for location in locations)
    parts = tuple(_location(location, devices.get(location.place)) for location in locations)
    if len(parts) == 1 and parts[0].path == name:
        return parts[0]

    def common(field: str) -> Any:
        values = {getattr(part, field) for part in parts}
        return values.pop() if len(values) == 1 else None

    device, ordinal, uuid = map(common, ("device", "ordinal", "uuid"))
    kind = common("kind") or "mixed"
    return Location(name, kind, device, ordinal, uuid, _bytes(parts), parts=parts, _notes=notes)


def _location(location: MemoryLocation, device: Device | None) -> Location:
    return Location(
        path=location.path,
        kind=location.kind,
        device=device.label if device else location.place,
        ordinal=device.ordinal if device else None,
        uuid=device.uuid if device else None,
        size_bytes=location.size_bytes,
        address=location.address,
        allocation_address=location.allocation_address,
        allocation_bytes=location.allocation_bytes,
        _numbered=cuda_name(device) if device else None,
        _registration=location.registration,
    )
