"""The only code that touches libcuda or NVML, and the line to a helper process."""
