"""SYCL on Intel's real runtime, whose CPU device needs no GPU. It downloads 1.6 GB once."""

import subprocess
import sys
import sysconfig

import pytest

import devexplorer as dx

# One worker runs them all, since they share one download.
pytestmark = [pytest.mark.installs, pytest.mark.timeout(1200), pytest.mark.xdist_group("sycl")]


@pytest.fixture
def runtime(request, no_driver):
    prefix = request.config.cache.mkdir("sycl")
    library = prefix / "lib/libintelocl.so"
    if not library.exists():
        install = (
            "-m",
            "pip",
            "install",
            "--quiet",
            "--prefix",
            prefix,
            "dpctl",
            "intel-opencl-rt",
        )
        subprocess.run([sys.executable, *install], check=True)
    site = sysconfig.get_path("platlib", vars={"platbase": str(prefix)})
    paths = {"PYTHONPATH": site, "LD_LIBRARY_PATH": library.parent}
    extended = {name: f"{no_driver.environment[name]}:{path}" for name, path in paths.items()}
    return no_driver.configure(OCL_ICD_FILENAMES=library, **extended)


def test_it_agrees_with_dpctl_and_starts_nothing_in_the_kernel(runtime):
    @runtime.run
    def _():
        import sys
        from pathlib import Path

        from tests.support import views

        views.open_every_view()
        snapshot = dx.snapshot()
        assert "dpctl" not in sys.modules
        assert "libsycl" not in Path("/proc/self/maps").read_text()

        import dpctl
        from dpctl.utils import intel_device_info

        from tests.support.doubles import dpctl as double

        (theirs,) = dpctl.get_devices(device_type="cpu")
        row = dx.device(theirs)
        assert [row.name, *row[["kind", "backend", "vendor", "name"]]] == [
            "CPU0",
            "cpu",
            "opencl",
            "Intel",
            theirs.name.strip(),
        ]
        assert row.memory_total_bytes == theirs.global_mem_size
        facts = snapshot.properties.query("device == 'CPU0'").set_index("name").value
        expected = {
            "platform_name": theirs.sycl_platform.name,
            "version": theirs.sycl_platform.version,
            "device_id": intel_device_info(theirs)["device_id"],
            "sub_group_sizes": ", ".join(map(str, theirs.sub_group_sizes)),
            **{
                f"has_{n}": getattr(theirs, f"has_aspect_{n}") for n in ("fp16", "fp64", "atomic64")
            },
            **{
                n: getattr(theirs, n)
                for n in ("vendor", "driver_version", "max_compute_units", "max_work_group_size")
            },
        }
        assert facts[list(expected)].to_dict() == expected
        assert {"gpu_eu_count", "memory_free_bytes"} <= set(snapshot.unavailable.field)
        used = {name for device in double.get_devices() for name in dir(device) if name[0] != "_"}
        assert used <= set(dir(dpctl.SyclDevice))
        assert all(
            f'"{what}_supported"' in theirs.can_access_peer.__doc__
            for what in ("access", "atomics")
        )


def test_queues_and_usm_memory_in_a_kernel(runtime, start_kernel):
    @start_kernel(runtime).run
    def _():
        import dpctl
        from dpctl import memory

        queues = {"io": dpctl.SyclQueue("cpu", property="in_order")}
        streams = dx.snapshot().streams
        described = streams[["names", "device", "framework", "flags", "state"]].to_numpy().tolist()
        assert described == [["queues['io']", "CPU0", "dpctl", "in order", "not queried"]]
        kinds = (memory.MemoryUSMDevice, memory.MemoryUSMShared, memory.MemoryUSMHost)
        blocks = [kind(4096, queue=queues["io"]) for kind in kinds]
        places = [(spot.kind, spot.device, spot.size_bytes) for spot in map(dx.locate, blocks)]
        assert places == [
            ("device", "CPU0", 4096),
            ("managed", "CPU0", 4096),
            ("pinned", "cpu", 4096),
        ]
        assert dx.locate(blocks[0]).address == blocks[0].__sycl_usm_array_interface__["data"][0]
        assert list(dx.holders("CPU0").path) == ["blocks[0]", "blocks[1]"]

        import os
        from types import SimpleNamespace

        import pytest

        interface = blocks[1].__sycl_usm_array_interface__
        foreign = dx.locate(SimpleNamespace(__sycl_usm_array_interface__=interface))
        assert (foreign.kind, foreign.device, foreign.size_bytes) == ("managed", "CPU0", 4096)
        with pytest.raises(dx.DevExplorerError, match="Cannot tell where"):
            dx.locate(foreign.address)

        os.environ["ONEAPI_DEVICE_SELECTOR"] = "level_zero:gpu"
        assert "CPU0" in dx.snapshot().devices.index
        assert "selector-late" in [finding.code for finding in dx.doctor()]


def test_a_selector_that_hides_everything_is_named(runtime):
    snapshot = runtime.configure(ONEAPI_DEVICE_SELECTOR='"opencl:cpu"').snapshot()
    assert snapshot.devices.empty
    assert "selector-invalid" in [finding.code for finding in dx.doctor(snapshot)]
