"""PyTorch: its tensors, allocator, build and devices, on CUDA, ROCm and XPU."""
