"""`dx.holders()`: what holds the memory."""

from dataclasses import replace
from typing import TYPE_CHECKING

from devexplorer.api.devices import devices_at, places_of
from devexplorer.model.cleaning import cleaned
from devexplorer.model.errors import unknown_choice
from devexplorer.model.identity import HOST
from devexplorer.model.records import Machine
from devexplorer.query.kernel.memory.scan import scan
from devexplorer.query.kernel.state import read_allocators_only

if TYPE_CHECKING:
    import pandas as pd

_GROUPINGS = ("storage", "variable", "role")


def holders(device: object = None, *, by: str = "storage") -> "pd.DataFrame":
    """Return a table of what holds GPU memory, largest first.

    `device` selects one GPU, or CPU memory with "cpu". By default there is a row for each storage
    (the buffer behind an array) or autograd graph, with its `role` and the shortest `path` to it.
    `by="variable"` has a row for each variable, output and error, with the bytes that it holds
    alone and the bytes that it shares. `by="role"` adds up the bytes of each role.

    >>> import torch  # doctest: +SKIP
    >>> batch = {"images": torch.zeros(2**28, device="cuda")}  # doctest: +SKIP
    >>> dx.holders().loc[0, "path"]  # doctest: +SKIP
    "batch['images']"
    >>> dx.holders(by="size")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    devexplorer.model.errors.DevExplorerError: ...'size'...
    """
    if by not in _GROUPINGS:
        raise unknown_choice("grouping", by, _GROUPINGS)
    found = read_holders(device)
    from devexplorer.render.tables import snapshot as tables

    return {"storage": tables.holders, "variable": tables.shares, "role": tables.roles}[by](found)


def read_holders(device: object) -> Machine:
    """A `Machine` with only the holders. Its devices have IDs such as "cuda:0"."""
    places = None if device is None else places_of(device, with_tiles=True)
    found = scan(places, Machine() if places == (HOST,) else read_allocators_only(detailed=True))
    found = cleaned(found)  # `globals()` can give a variable any name
    devices = devices_at(holder.device for holder in found.holders)
    return replace(found, devices=tuple(replace(its, id=place) for place, its in devices.items()))
