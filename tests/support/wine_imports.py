"""Makes imports faster under Wine, where `tests/wine.py` installs this file as `sitecustomize`.

Importing one module takes about thirty requests to Wine's server, most of them for three `stat`
calls. A folder's listing has the same data, and installed files do not change during the tests.
"""

import os
import sys

_UNCHANGING = (sys.base_prefix + "\\", "R:\\devexplorer\\")
_importer = sys.modules["_frozen_importlib_external"]
_listings = {}


def _stat(path):
    if not path.startswith(_UNCHANGING):
        return os.stat(path)
    folder, _, name = path.rpartition("\\")
    if folder not in _listings:
        _listings[folder] = {entry.name: entry for entry in os.scandir(folder)}
    entry = _listings[folder].get(name)
    return entry.stat() if entry else os.stat(path)


def _get_data(loader, path):
    file = os.open(path, os.O_RDONLY | os.O_BINARY)
    try:
        return b"".join(iter(lambda: os.read(file, 2**18), b""))
    finally:
        os.close(file)


_importer._path_stat = _stat
_importer.FileLoader.get_data = _get_data
