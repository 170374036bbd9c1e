"""A real ipykernel, driven as a notebook would."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from jupyter_client import BlockingKernelClient, KernelManager
from jupyter_client.kernelspec import KernelSpec

from tests.support.simulated import ON_WINDOWS, body_of

_HISTORY_IN_MEMORY = "--HistoryManager.hist_file=:memory:"  # or each cell waits for the disk


@dataclass
class Outputs:
    stdout: str = ""
    stderr: str = ""
    displays: list = field(default_factory=list)
    removed: list = field(default_factory=list)  # shown only while the cell ran
    error: str | None = None

    def shown(self, mime):
        return [bundle[mime] for bundle in self.displays if mime in bundle]


class Kernel:
    def __init__(self, environment, folder, prefix=()):
        sockets = {"ip": "127.0.0.1"} if ON_WINDOWS else {"transport": "ipc", "ip": f"{folder}/k"}
        self.manager = KernelManager(**sockets)
        argv = [*prefix, sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self.manager._kernel_spec = KernelSpec(argv=[*argv, _HISTORY_IN_MEMORY], language="python")
        environment = environment | {"IPYTHONDIR": str(folder / "ipython")}
        self.manager.start_kernel(env=environment, cwd=str(folder))
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(60)
        self.pid = self.manager.provisioner.pid

    def attempt(self, code, cell_id=None):
        """Run a cell, given as text or as a function's body."""
        code = code if isinstance(code, str) else body_of(code)
        content = {"code": code, "silent": False, "store_history": True, "stop_on_error": False}
        request = self.client.session.msg("execute_request", content, metadata={"cellId": cell_id})
        self.client.shell_channel.send(request)
        outputs, by_id = Outputs(), {}
        while True:
            message = self.client.get_iopub_msg(timeout=150)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request["msg_id"]:
                continue
            if kind == "stream":
                setattr(
                    outputs, content["name"], getattr(outputs, content["name"]) + content["text"]
                )
            elif kind in ("display_data", "execute_result"):
                outputs.displays.append(content["data"])
                by_id[content.get("transient", {}).get("display_id")] = content["data"]
            elif kind == "update_display_data" and content["data"] == {"text/plain": ""}:
                outputs.removed.append(by_id[content["transient"]["display_id"]])
                outputs.displays.remove(outputs.removed[-1])
            elif kind == "error":
                outputs.error = "\n".join(
                    dict.fromkeys([*content["traceback"][:3], *content["traceback"][-2:]])
                )
            elif kind == "status" and content["execution_state"] == "idle":
                return outputs

    def run(self, code, cell_id=None):
        outputs = self.attempt(code, cell_id)
        assert outputs.error is None, outputs.error
        assert "Error" not in outputs.stderr, outputs.stderr
        return outputs

    def value(self, expression):
        return json.loads(
            self.run(f"print(__import__('json').dumps({expression}, default=int))").stdout
        )

    def stop(self):
        if self.manager.has_kernel:
            self.client.stop_channels()
            self.manager.shutdown_kernel(now=True)


class ForkedKernel(Kernel):
    """A new kernel process that has PyTorch and pandas imported, which saves several seconds.

    Its environment is its parent's. Tests of start-up, imports or passivity need a plain `Kernel`.
    """

    def __init__(self, parent, folder):
        file = f"{folder}/kernel.json"
        self.client = BlockingKernelClient(connection_file=file, transport="ipc", ip=f"{folder}/k")
        self.client.write_connection_file()
        arguments = ["-f", file, _HISTORY_IN_MEMORY]
        print(json.dumps([str(folder), arguments]), file=parent.stdin, flush=True)
        self.pid = int(parent.stdout.readline())
        self.client.start_channels(hb=False)  # a late heartbeat would count as the kernel's death
        try:
            self.client.wait_for_ready(60)
        except BaseException:
            self.stop()  # or ZeroMQ waits forever to send its messages
            raise

    def stop(self):
        self.client.stop_channels()
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)


def start_kernel_parent(environment):
    command = [sys.executable, "-m", "tests.support.kernel_parent"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=environment, **pipes)


@contextmanager
def kernel_in_new_folder(environment_for):
    with tempfile.TemporaryDirectory(prefix="dx") as name:  # short, for the sockets' names
        kernel = Kernel(environment_for(Path(name)), Path(name))
        try:
            yield kernel
        finally:
            kernel.stop()
