"""Tests that need a real NVIDIA GPU, PyTorch and CuPy."""
