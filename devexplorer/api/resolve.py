"""One driver function, by name."""

import re

from devexplorer.model.errors import DevExplorerError
from devexplorer.model.setup import EntryPoint
from devexplorer.query.machine.reader import read_entry_point


def resolve(name: str, version: int | str | None = None) -> EntryPoint:
    """Look up a function of libcuda or NVML in the installed driver.

    `version` is a CUDA version, such as "12.4" or 12040. The result has `found`, `status` (found,
    needs a newer driver, or absent) and `via`, the lookup method that found the function.

    >>> dx.resolve("cuNoSuchFunction").found
    False
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w{0,99}", name, re.ASCII):
        raise DevExplorerError(f'{name!r} is not a function name, such as "cuMemCreate".')
    if isinstance(version, str) and (
        match := re.fullmatch(r"([0-9]{1,2})(?:\.([0-9]{1,2}))?", version)
    ):
        version = int(match[1]) * 1000 + int(match[2] or 0) * 10
    if version is not None and not (type(version) is int and 1000 <= version < 100_000):
        raise DevExplorerError(f'{version!r} is not a CUDA version. Write it as "12.4" or 12040.')
    return read_entry_point(name, version)
