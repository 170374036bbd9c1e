"""Runs in the user's process: asks the helpers, and joins their answers into one machine."""
