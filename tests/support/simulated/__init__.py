"""A simulated NVIDIA driver, and a way to run test code on top of it."""

import inspect
import os
import subprocess
import sys
import textwrap
import time
from collections import namedtuple
from contextlib import contextmanager, suppress
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
LIBRARIES = {"cuda.c": "libcuda.so.1", "nvml.c": "libnvidia-ml.so.1", "cupti.c": "libcupti.so.13"}
DLLS = {"cuda.c": "nvcuda.dll", "nvml.c": "nvml.dll"}
ON_WINDOWS = sys.platform == "win32"
LIBCUDA = (DLLS if ON_WINDOWS else LIBRARIES)["cuda.c"]
Call = namedtuple("Call", "pid thread function")


def build(compiler, folder, libraries=LIBRARIES):
    for source, library in libraries.items():
        flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic", f"-Wl,-soname,{library}"]
        subprocess.run(
            [compiler, *flags, "-o", folder / library, HERE / source, "-ldl"], check=True
        )


def build_dlls(compiler, system32):
    for source, library in DLLS.items():
        flags = ["-shared", "-static", "-Wl,--export-all-symbols"]
        output = ["-o", system32 / library]
        subprocess.run([compiler, *flags, *output, HERE / source, "-lntdll"], check=True)


def is_real_driver(system32):
    found = (system32 / name for name in DLLS.values() if (system32 / name).exists())
    return any(b"SIM_FAULTS" not in library.read_bytes() for library in found)


def with_our_path(environment):
    """An environment in which `tests` and `benchmarks` can be imported."""
    path = os.pathsep.join(filter(None, [str(ROOT), environment.get("PYTHONPATH")]))
    return {**environment, "PYTHONPATH": path}


def uuid(gpu, mig=None):
    prefix, second = ("GPU", 0xA2) if mig is None else ("MIG", 0xA3 + mig)
    return f"{prefix}-{0xB0 + gpu:02x}{second:02x}c3d4-0e5f-4a6b-8c7d-9e0f1a2b3c4d"


def body_of(function):
    """A function's statements as source text, so that linted code can run somewhere else."""
    lines, _ = inspect.getsourcelines(function)
    first = next(number for number, line in enumerate(lines) if line.lstrip().startswith("def "))
    return textwrap.dedent("".join(lines[first + 1 :]))


def set_faults(*faults):
    """From inside the simulated process: each is "action pattern gpu", as machine.h explains."""
    Path(os.environ["SIM_FAULTS"]).write_text("\n".join(faults))


def failing_readings(gpu):
    """The faults of a card that nvidia-smi shows with ERR!: it is listed, and reads nothing."""
    readings = ("UtilizationRates", "Temperature", "PowerUsage")
    return [f"999 nvmlDeviceGet{reading} {gpu}" for reading in readings]


def set_processes(*rows):
    """From inside the simulated process: each is (gpu, pid, bytes)."""
    _rewrite("SIM_PROCESSES", "".join("{} {} {}\n".format(*row) for row in rows))


def set_load(active, sms=0, tensor=0, dram=0, throttle=1):
    """From inside the simulated process: percentages, and a mask of throttle reasons."""
    _rewrite("SIM_LOAD", f"{active} {sms} {tensor} {dram} {throttle}")


def _rewrite(setting, text):
    _replace(os.environ[setting], text)


def _replace(path, text):
    """In one step, since a helper may be reading."""
    (draft := Path(f"{path}.new")).write_text(text)
    for _ in range(100):
        with suppress(PermissionError):  # Windows replaces no file that is open
            return draft.replace(path)
        time.sleep(0.01)
    return draft.replace(path)


def hold_the_gil(seconds):
    import ctypes

    if ON_WINDOWS:
        ctypes.PyDLL("kernel32").Sleep(round(seconds * 1000))
    else:
        ctypes.PyDLL(None).usleep(round(seconds * 1e6))


def calls(log=None):
    """Every driver call so far, by any process. Outside the simulated process, name its `log`."""
    *lines, _being_written = Path(log or os.environ["SIM_LOG"]).read_text().split("\n")
    rows = map(str.split, lines)
    return [Call(int(pid), int(thread), function) for pid, thread, function in rows]


def helpers(pid=None):
    import psutil

    found = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.NoSuchProcess):  # it has just ended
            found += [child] * any("launch.py" in part for part in child.cmdline())
    return found


class Simulation:
    """The loader reads its search path at start-up, so each use needs a new process."""

    def __init__(self, libraries, folder):
        self.folder = folder
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("CUDA_")}
        self.environment = with_our_path(inherited) | {
            "LD_LIBRARY_PATH": os.pathsep.join(
                filter(None, [str(libraries), os.environ.get("LD_LIBRARY_PATH")])
            ),
            "OMP_NUM_THREADS": "1",  # other tests use the other cores, and waiting threads spin
        }
        for name in ("faults", "processes", "load", "log"):
            (folder / name).touch()
            self.environment[f"SIM_{name.upper()}"] = str(folder / name)

    def configure(self, *, faults=(), **settings):
        """Lower-case settings are machine.h's, and upper-case ones plain variables."""
        (self.folder / "faults").write_text("\n".join(faults))
        for name, value in settings.items():
            self.environment[name if name.isupper() else f"SIM_{name.upper()}"] = str(value)
        return self

    def path_after(self, folder):
        """A PYTHONPATH with this folder first."""
        return f"{folder}{os.pathsep}{self.environment['PYTHONPATH']}"

    @contextmanager
    def other_process(self, *arguments):
        """A process on GPU 0, whose program is `job.py`."""
        (script := self.folder / "job.py").write_text(
            f"import ctypes, os; ctypes.CDLL({LIBCUDA!r}); print(os.getpid(), flush=True); input()"
        )
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": self.environment}
        with subprocess.Popen([sys.executable, script, *arguments], **options) as process:
            pid = int(process.stdout.readline())
            self.write("processes", f"0 {pid} {2**30}\n")
            try:
                yield pid
            finally:
                process.communicate(b"\n")

    def write(self, name, text):
        """From outside the simulated process: its "faults", "processes" or "load"."""
        _replace(self.folder / name, text)

    def wait_for_call(self, function):
        from tests.support.views import wait_for

        def made():
            return [call for call in calls(self.folder / "log") if call.function == function]

        return wait_for(made, 60)[0]

    def python(self, *arguments, python=sys.executable, **options):
        command = [python, *arguments]
        options |= {"capture_output": True, "text": True, "errors": "replace", "timeout": 120}
        return subprocess.run(command, env=self.environment, cwd=self.folder, **options)

    def run(self, function, **options):
        """Run a function's body as a script, with `dx` and this package as `simulated` at hand."""
        script = self.folder / "script.py"
        prelude = "import devexplorer as dx\nfrom tests.support import simulated\n"
        script.write_text(prelude + body_of(function), "utf-8")
        result = self.python(script, **options)
        assert (result.returncode, result.stderr) == (0, ""), result.stderr or result.returncode
        return result.stdout

    def snapshot(self):
        """What `dx.snapshot()` gives there. `seconds` is then how long it took."""
        import devexplorer as dx

        def take():
            import time

            start = time.monotonic()
            snapshot = dx.snapshot()
            print(time.monotonic() - start)
            snapshot.save("snapshot.json")

        self.seconds = float(self.run(take))
        return dx.load(self.folder / "snapshot.json")
