"""Installs the Python that `make test-newer-python` uses, into a folder of the venv.

It is the newest one for which conda-forge has PyTorch. Since Python 3.12, the profiler times lines
with `sys.monitoring` instead of a trace function.
"""

import sys
from pathlib import Path

from tests.support.other_pythons import install_from_conda_forge, install_from_pypi

PREFIX = Path(sys.prefix, "newer-python")
# The generic CPU build of PyTorch is much smaller than the one with MKL, or PyPI's with CUDA.
PACKAGES = ["python >=3.12", "python-gil", "pytorch * cpu_generic*"]

if __name__ == "__main__":
    if not (PREFIX / "bin/python").exists():
        install_from_conda_forge(PACKAGES, PREFIX)
    install_from_pypi("--python", PREFIX / "bin/python")
