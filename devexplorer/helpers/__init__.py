"""The programs that run in helper processes, one a file. Each has a `start` function."""
