"""The public functions and `Snapshot`, where asking the machine meets showing it."""
