"""What is particular to Windows: its driver model, its helpers and its command line."""

import subprocess
import sys

import psutil
import pytest

import devexplorer as dx
from tests.support import simulated

pytestmark = pytest.mark.windows


def test_under_wddm_the_breakdown_comes_from_the_allocators_and_a_desktop_is_no_job(sim):
    @sim.configure(wddm=1, draws=4242).run
    def _():
        import os
        import sys

        from tests.support.simulated import user

        user.use_device()
        user.fake_cupy()
        kept = sys.modules["cupy"].ndarray(2**31)
        simulated.set_processes((0, 4242, 2**31), (0, os.getpid(), 3 * 2**30))
        snapshot = dx.snapshot()
        assert snapshot.processes.kind.tolist() == ["compute and graphics", "compute"]
        assert snapshot.processes.memory_bytes.isna().all()
        assert snapshot.unavailable.reason.str.contains("WDDM").sum() == 2
        parts = snapshot.memory.set_index("part")["bytes"]
        assert (parts["live arrays"], parts["used, owner unknown"]) == (kept.nbytes, 3 * 2**30)
        assert parts.sum() == 40 * 2**30
        text, page = repr(snapshot), snapshot._repr_html_()
        assert "driver 580.1 (WDDM)" in text
        assert text.index("(this ") < text.index("(desktop)")
        assert "Windows manages" in page
        assert "nvcuda" in set(snapshot.libraries.name)
        assert not snapshot.initialization.to_string().count("fork")
        findings = dx.doctor(deep=True)
        codes = {finding.code for finding in findings if finding.severity != "info"}
        assert codes <= {"cpu-only-build"}, findings  # if PyTorch is installed
        assert set(dx.measure(max_bytes=2**20).transfers.outcome) == {"verified"}
        simulated.set_faults("3 nvmlDeviceGetProcessUtilization -1")
        with dx.record() as recording:
            pass
        assert "WDDM" in recording.summary.method["GPU0", "process_peak_memory_bytes"]
        assert "another process" not in repr(recording)


def test_a_variable_that_is_set_to_nothing_hides_no_gpu(sim):
    @sim.configure(gpus=2).run
    def _():
        import os

        from cuda.bindings import driver

        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        assert dx.snapshot().devices.ordinal.tolist() == [0, 1]
        driver.cuInit(0)
        assert driver.cuDeviceGetCount()[1] == 2


def test_a_trace_says_that_it_needs_linux_and_lines_keep_their_wall_time(sim):
    @sim.run
    def _():
        import time

        import pytest

        with pytest.raises(dx.DevExplorerError, match="Linux"), dx.record(trace=True):
            pass
        with dx.record(lines=True) as recording:
            time.sleep(0.2)
        assert "Linux" in repr(recording)
        assert recording.lines.wall_seconds.max() > 0.15


def test_a_helper_shares_no_console_and_no_folder_and_survives_ctrl_c(sim):
    def script():
        import ctypes
        import os
        import time

        import pytest

        kernel32 = ctypes.WinDLL("kernel32")
        kernel32.SetConsoleCtrlHandler(None, False)  # a background job ignores it
        os.mkdir("work")
        os.chdir("work")
        dx.snapshot()
        before = simulated.helpers()
        os.chdir("..")
        os.rmdir("work")
        attached = (ctypes.c_uint32 * 8)()
        assert kernel32.GetConsoleProcessList(attached, 8) > 0
        assert before[0].pid not in attached
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            kernel32.GenerateConsoleCtrlEvent(0, 0)
            time.sleep(20)
        assert dx.snapshot().devices.power_watts.notna().all()
        assert simulated.helpers() == before

    sim.run(script, creationflags=subprocess.CREATE_NO_WINDOW)


def test_a_helper_that_hangs_ends_with_its_killed_parent(sim):
    code = "import devexplorer as dx; dx.snapshot(wait_seconds=60)"
    sim.configure(faults=["hang nvmlInit* -1"])
    with subprocess.Popen([sys.executable, "-c", code], env=sim.environment) as parent:
        helper = psutil.Process(sim.wait_for_call("nvmlInitWithFlags").pid)
        parent.kill()
    helper.wait(20)
    assert not psutil.pid_exists(helper.pid)


def test_in_a_virtual_environment_the_kernel_is_still_the_helpers_parent(sim):
    options = ("--without-pip", "--system-site-packages")
    assert sim.python("-m", "venv", *options, "my env").returncode == 0
    site = sim.folder / "my env/Lib/site-packages"
    (site / "packages.pth").write_text("\n".join(p for p in sys.path if "site-packages" in p))

    def script():
        import os

        simulated.set_processes((0, os.getpid(), 2**30))
        snapshot = dx.snapshot()
        assert snapshot.processes.this_kernel.tolist() == [True]
        assert snapshot.devices.ordinal.tolist() == [0]

    sim.run(script, python=sim.folder / "my env/Scripts/python.exe")


def test_the_command_line_takes_a_pipe_and_gives_powershell(sim):
    error = "RuntimeError: CUDA error: the launch timed out and was terminated\n"
    paths = '  File "C:\\env\\Lib\\site-packages\\torch\\x.py", line 1\n'
    result = sim.python("-m", "devexplorer", "doctor", input=paths + error)
    assert (result.returncode, result.stderr) == (1, "")
    assert "    Set-ItemProperty HKLM:" in result.stdout
    result = sim.configure(gpus=2, CUDA_VISIBLE_DEVICES='"1"').python("-m", "devexplorer", "doctor")
    assert "    $env:CUDA_VISIBLE_DEVICES = '1'\n" in result.stdout


def test_without_a_driver_the_doctor_names_windows_files_and_commands(no_driver):
    result = no_driver.python("-m", "devexplorer", "doctor")
    assert result.returncode == 1
    assert "nvcuda.dll" in result.stdout
    assert "    Get-CimInstance Win32_VideoController" in result.stdout
    assert "Kernel module" not in result.stdout


def test_a_magic_takes_a_path_with_backslashes_and_spaces(no_driver, start_kernel):
    (folder := no_driver.folder / "my files").mkdir()
    dx.demo("h100").save(folder / "new.json")
    kernel = start_kernel(no_driver)
    outputs = kernel.run(f'%load_ext devexplorer\n%gpu open "{folder}\\new.json"')
    assert "File new.json" in " ".join(outputs.shown("text/plain")), outputs


@pytest.mark.timeout(400)
@pytest.mark.usefixtures("needs_torch")
def test_a_peak_has_its_roles_and_lines(sim, start_kernel):
    kernel = start_kernel(sim)
    kernel.run("from tests.support import host_card; host_card.plug_in()")
    kernel.run("%load_ext devexplorer\nimport torch\nlayer = torch.nn.Linear(512, 512)")
    kernel.run("%%gpu --memory -o r\nx = torch.ones(4096, 512)\ny = layer(x).relu()")
    rows = kernel.value("r.peak.dropna(subset='line')[['role', 'line']].to_numpy().tolist()")
    assert ["activation", 3] in rows
    assert ["other", 2] in rows
