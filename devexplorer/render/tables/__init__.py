"""Records as pandas tables."""

from devexplorer.model.interrupts import uninterrupted

with uninterrupted():  # an interrupted import would break pandas for the user too
    import pandas  # noqa: F401
