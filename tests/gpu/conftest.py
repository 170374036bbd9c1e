import importlib.util
import shutil
import subprocess

import pytest


@pytest.fixture(autouse=True, scope="session")
def real_gpu():
    if not shutil.which("nvidia-smi") or subprocess.run(["nvidia-smi", "-L"]).returncode:
        pytest.skip("needs an NVIDIA GPU")
    for name in ("torch", "cupy"):
        if importlib.util.find_spec(name) is None:
            pytest.skip(f"needs {name} beside the GPU")


@pytest.fixture
def kernel(start_kernel):
    kernel = start_kernel(XLA_PYTHON_CLIENT_PREALLOCATE="false")  # other tests share the GPU
    kernel.run("%load_ext devexplorer")
    return kernel
