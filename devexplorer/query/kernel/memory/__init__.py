"""Runs in the user's process: the allocators, who keeps each array alive, and release."""
