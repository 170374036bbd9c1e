"""Imports PyTorch once, then forks a kernel for each line of input. `kernel.py` runs it."""

import importlib
import json
import os
import signal
import sys

_IMPORTS = ("ipykernel.kernelapp", "ipykernel.debugger", "pandas", "torch")


def serve():
    """In each child, return its kernel's arguments. The parent exits when its input ends."""
    for name in _IMPORTS:
        importlib.import_module(name)
    parent = os.getpid()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leaves no zombies
    while line := sys.stdin.readline():
        if pid := os.fork():
            print(pid, flush=True)
            continue
        folder, arguments = json.loads(line)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        os.chdir(folder)
        os.environ["IPYTHONDIR"] = f"{folder}/ipython"
        return [*arguments, f"--IPKernelApp.parent_handle={parent}"]
    sys.exit()


if __name__ == "__main__":
    sys.argv[1:] = serve()
    importlib.import_module("ipykernel.kernelapp").launch_new_instance()
