"""The long-lived helpers. Nothing slow is imported here, so that one can be started at once."""

from devexplorer.ipc.client import Helper

NVML_HELPER = Helper("nvml")
RECORDER = Helper("recorder")
