"""Records as matplotlib figures."""

from devexplorer.model.interrupts import uninterrupted

with uninterrupted():  # an interrupted import would break matplotlib for the user too
    import matplotlib.figure  # noqa: F401
