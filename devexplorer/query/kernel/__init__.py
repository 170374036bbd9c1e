"""Runs in the user's process, passively: contexts, streams, pointers and the software's state."""
