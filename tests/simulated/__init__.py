"""Tests that start a Python process on the simulated driver, or on none."""
