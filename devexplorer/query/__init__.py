"""Reads the machine and this process as records. Each folder names the process that runs it."""
