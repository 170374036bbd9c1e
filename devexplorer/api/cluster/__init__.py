"""Asking a cluster's workers, one scheduler a file."""
