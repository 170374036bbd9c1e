"""Runs in the NVML helpers: inventory, telemetry, processes and topology."""
