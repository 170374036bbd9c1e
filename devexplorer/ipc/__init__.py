"""Helper processes: starting, asking, time limits and restarts. It knows nothing of GPUs."""
