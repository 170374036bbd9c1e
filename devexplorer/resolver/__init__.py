"""The only code that calls libcuda, NVML, NVRTC, CUPTI or SYCL. A failure is a `Missing` value."""
