"""The public functions and `Snapshot`, which connect querying the machine to rendering it."""
