"""Installs a Python from conda-forge with py-rattler, and PyPI's packages into it with uv."""

import asyncio
import subprocess
import sys

from tests.support.simulated import ROOT

_FOR_TESTS = ("ipykernel", "pytest", "pytest-timeout", "pytest-xdist")


def install_from_conda_forge(specs, prefix, platform=None):
    """By default, the packages are for this machine."""
    import rattler

    async def install():
        target = rattler.Platform(platform) if platform else rattler.Platform.current()
        system = [] if platform else rattler.VirtualPackage.detect()
        packages = await rattler.solve(
            ["conda-forge"], specs, platforms=[target, "noarch"], virtual_packages=system
        )
        await rattler.install(packages, prefix, platform=target, show_progress=False)

    asyncio.run(install())


def install_from_pypi(*options):
    """Install devexplorer's dependencies and pytest. The options say where, and what else."""
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--link-mode", "copy"]
    wanted = ["--requirements", ROOT / "pyproject.toml", *_FOR_TESTS]
    subprocess.run([*uv, *wanted, *options], check=True)
