"""Records as matplotlib figures."""

from devexplorer.model.interrupts import uninterrupted

with uninterrupted():  # half imported, it would stay broken for the user too
    import matplotlib.figure  # noqa: F401
