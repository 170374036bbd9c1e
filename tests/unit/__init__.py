"""Tests that run in pytest's own process, on records, files and demos. `make quick` runs them."""
