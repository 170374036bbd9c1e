"""The programs that run in helper processes, one a file. Its `start` gives its server."""
