"""Analyzes what uses a device's memory, and why the memory ran out."""
