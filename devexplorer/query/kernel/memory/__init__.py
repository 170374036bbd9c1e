"""Runs in the user's process: reads the allocators, finds what holds each array, and frees it."""
