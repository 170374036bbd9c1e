"""Runs in one-shot helpers, since it starts CUDA or SYCL: attributes, probes and copies."""
