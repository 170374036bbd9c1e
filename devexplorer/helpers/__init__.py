"""The programs that run in helper processes, one per file. Each has a `start` function."""
