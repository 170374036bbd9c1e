"""Records as pandas tables."""

from devexplorer.model.interrupts import uninterrupted

with uninterrupted():  # half imported, it would stay broken for the user too
    import pandas  # noqa: F401
