"""Queries a cluster's workers. Each scheduler has a file."""
