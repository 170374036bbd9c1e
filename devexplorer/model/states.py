"""The names of `InitState`s. Each framework's own backends add theirs, such as "torch.cuda"."""

LIBRARY_MAPPED = "library mapped"
DRIVER_INITIALIZED = "driver initialised"  # saved files and users' code have this spelling
CONTEXT_ACTIVE = "context active"
CONTEXT_BROKEN = "context broken"
BAD_FORK = "bad fork"
SYCL_STARTED = "SYCL started"

# The variables that SYCL reads when it starts, whichever library starts it.
INTEL_SELECTORS = ("ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR")
