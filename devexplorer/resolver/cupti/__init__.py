"""CUPTI, which reports what ran on each stream. It runs in the user's process, during a trace."""
