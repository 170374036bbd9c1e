"""Who holds the memory."""

from dataclasses import replace
from typing import TYPE_CHECKING

from devexplorer.api.devices import devices_at, places_of
from devexplorer.model.errors import unknown_choice
from devexplorer.model.records import Machine
from devexplorer.query.kernel.memory.scan import scan

if TYPE_CHECKING:
    import pandas as pd

_GROUPINGS = ("storage", "variable")


def holders(device: object = None, *, by: str = "storage") -> "pd.DataFrame":
    """What keeps memory alive on every GPU, on one, or with "cpu" on the host. Largest first.

    A row for each storage, with the shortest `path` to it; or `by="variable"`, a row for each
    variable, output and error, with the bytes that it holds alone and those that it shares.

    >>> import torch  # doctest: +SKIP
    >>> batch = {"images": torch.zeros(2**28, device="cuda")}  # doctest: +SKIP
    >>> dx.holders().loc[0, "path"]  # doctest: +SKIP
    "batch['images']"
    >>> dx.holders(by="size")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    devexplorer.model.errors.DevExplorerError: There is no grouping 'size'. ...
    """
    if by not in _GROUPINGS:
        raise unknown_choice("grouping", by, _GROUPINGS)
    found = read_holders(device)
    from devexplorer.render.tables import snapshot as tables

    return tables.holders(found) if by == "storage" else tables.shares(found)


def read_holders(device: object) -> Machine:
    """A machine with only its holders, whose devices' ids are the kernel's places."""
    found = scan(None if device is None else places_of(device, with_tiles=True))
    devices = devices_at(holder.device for holder in found.holders)
    return Machine(
        devices=tuple(replace(known, id=place) for place, known in devices.items()),
        holders=tuple(found.holders),
        shares=tuple(found.shares),
        live_arrays=tuple(found.totals),
        unavailable=found.unavailable,
    )
