"""Runs pytest on Windows' Python under Wine, with the simulated driver: `make test-windows`.

It needs Debian's wine, wine64 and gcc-mingw-w64-x86-64-win32, and keeps all else in the venv.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import simulated
from tests.support.network import loopback_only
from tests.support.other_pythons import install_from_conda_forge, install_from_pypi

ROOT = Path(__file__).parents[1]
PREFIX = Path(sys.prefix, "wine")
PYTHON, VERSION = PREFIX / "drive_c/Python", "3.12"
SITE = PYTHON / "Lib/site-packages"
COMPILER = "x86_64-w64-mingw32-gcc"
SETTINGS = {
    "WINEPREFIX": str(PREFIX),
    "WINEDEBUG": "-all",
    # Python's own C library. No download of Mono or Gecko, menu entries, or debugger for a crash.
    "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winemenubuilder.exe,winedbg.exe=",
    "WINEPATH": r"C:\Python;C:\Python\Library\bin",
    "KMP_AFFINITY": "disabled",  # or PyTorch's OpenMP makes a call that Wine lacks
    "LANG": "C.UTF-8",
}


def make_prefix():
    subprocess.run(["wineboot", "--init"], check=True)
    subprocess.run(["winecfg", "-v", "win10"], check=True)
    subprocess.run(["wineserver", "--wait"], check=True)


def install():
    if missing := [name for name in ("wine", COMPILER) if not shutil.which(name)]:
        return f"{' and '.join(missing)} not found. {__doc__.splitlines()[-1]}"
    if not (PYTHON / "python.exe").exists():
        if failure := offline("--make-prefix"):
            return failure
        install_from_conda_forge([f"python={VERSION}"], PYTHON, "win-64")
        (PYTHON / "DLLs/_wmi.pyd").unlink()  # Wine's WMI crashes it
    windows = ["--python-platform", "windows", "--python-version", VERSION, "--no-build"]
    install_from_pypi("--target", SITE, *windows, "torch==2.13.0")
    (SITE / "devexplorer.pth").write_text("R:\\\n")
    return 0


def run_tests(options):
    """The checkout is drive R. With Wine's drive Z, /proc and /dev would be there to read."""
    (PREFIX / "dosdevices/z:").unlink(missing_ok=True)
    (PREFIX / "dosdevices/r:").unlink(missing_ok=True)
    (PREFIX / "dosdevices/r:").symlink_to(ROOT)
    shutil.copy(ROOT / "tests/support/wine_imports.py", SITE / "sitecustomize.py")
    simulated.build_dlls(COMPILER, PREFIX / "drive_c/windows/system32")
    command = ["wine", "C:/Python/python.exe", "-X", "utf8", "-m", "pytest", *options]
    # Windows' Python cannot take every kind of Linux file as a stream, but it can a pipe.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        with subprocess.Popen(command, cwd=ROOT, **pipes) as tests:
            while output := tests.stdout.read1():
                sys.stdout.buffer.write(output)
                sys.stdout.flush()
        return tests.returncode
    finally:
        subprocess.run(["wineserver", "--kill"], check=False)  # only this prefix's


def offline(*arguments):
    """Run this program again where Wine, which probes the network, has only loopback."""
    if not (namespace := loopback_only()):
        sys.exit("Wine needs a network namespace, and `unshare --net` is refused here.")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "DISPLAY"))}
    command = [*namespace, sys.executable, "-m", "tests.wine", *arguments]
    return subprocess.run(command, env=inherited | SETTINGS, cwd=ROOT).returncode


def main(arguments):
    if arguments == ["--make-prefix"]:
        return make_prefix()
    if arguments[:1] == ["--run-tests"]:
        return run_tests(arguments[1:])
    if arguments == ["--install"]:
        return install()
    return offline("--run-tests", *arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
