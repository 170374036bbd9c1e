"""Runs in the user's process, on request: recordings, traces and the cell watch."""
