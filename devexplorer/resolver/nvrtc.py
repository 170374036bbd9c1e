"""Runs in a helper: the one place that calls NVRTC."""

from devexplorer.model.missing import Cause, Missing


def compile_kernel(source: bytes, capability: str) -> bytes | Missing:
    """Machine code for one compute capability."""
    try:
        from cuda.bindings import nvrtc

        status, program = nvrtc.nvrtcCreateProgram(source, b"probe.cu", 0, [], [])
    except (ImportError, RuntimeError):
        return Missing(Cause.NO_LIBRARY, "NVRTC is not installed")
    option = f"--gpu-architecture=sm_{capability.replace('.', '')}".encode()
    if not int(status):
        (status,) = nvrtc.nvrtcCompileProgram(program, 1, [option])
    if not int(status):
        code = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        (status,) = nvrtc.nvrtcGetCUBIN(program, code)
        if not int(status):
            return bytes(code)
    return Missing(Cause.OTHER, f"NVRTC failed for {option.decode()} ({status.name})", int(status))
