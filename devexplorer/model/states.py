"""The names of `InitState`s. Each framework's own back ends add theirs, such as "torch.cuda"."""

LIBRARY_MAPPED = "library mapped"
DRIVER_INITIALIZED = "driver initialised"
CONTEXT_ACTIVE = "context active"
CONTEXT_BROKEN = "context broken"
BAD_FORK = "bad fork"
SYCL_STARTED = "SYCL started"
