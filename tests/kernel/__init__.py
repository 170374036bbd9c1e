"""Tests that drive a real ipykernel on the simulated driver, or on none."""
