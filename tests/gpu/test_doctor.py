"""The doctor on a real GPU."""

import pytest

import devexplorer as dx
from tests.gpu import smi

pytestmark = pytest.mark.gpu
CODES = "[[f.code, f.severity] for f in dx.doctor()]"


def test_a_quoted_then_a_late_visible_devices(kernel):
    kernel.run('%env CUDA_VISIBLE_DEVICES="0"')
    assert kernel.value(CODES)[0] == ["visible-devices-invalid", "error"]
    kernel.run(kernel.value("dx.doctor()[0].fix"))
    kernel.run("%gpu pick\nimport torch")
    assert (
        kernel.value("__import__('os').environ['CUDA_VISIBLE_DEVICES']")
        == smi.query("uuid")[0]["uuid"]
    )
    assert all(
        severity == "info" and code != "fork-unsafe" for code, severity in kernel.value(CODES)
    )
    cell = kernel.value("[torch.cuda.is_available(), get_ipython().execution_count - 1]")[1]
    unsafe = kernel.value(
        "[f.summary + f.evidence for f in dx.doctor() if f.code == 'fork-unsafe']"
    )
    assert f"cell {cell}" in unsafe[0]
    assert "torch.cuda.is_available()" in unsafe[0]
    kernel.run("%env CUDA_VISIBLE_DEVICES=7")
    assert kernel.value(CODES)[0] == ["visible-devices-late", "error"]


def test_a_healthy_training_loop_then_an_assert(kernel):
    kernel.run("installed = dx.snapshot().frameworks.set_index('name').loc['torch']")

    @kernel.run
    def _():
        import time

        import torch

        torch.manual_seed(2**63 + 5)
        net = torch.nn.Conv2d(64, 64, 3).cuda()
        optimizer, batch = (
            torch.optim.SGD(net.parameters(), 1e-4),
            torch.ones(64, 64, 128, 128).cuda(),
        )
        end = time.monotonic() + 3
        while time.monotonic() < end:
            net(batch).mean().backward()
            optimizer.step()
        findings = dx.doctor()
        assert all(f.severity == "info" and f.code != "fork-unsafe" for f in findings), findings

        snapshot = findings.snapshot
        build = snapshot.frameworks.set_index("name").loc["torch"]
        assert build.architectures.split(", ") == torch.cuda.get_arch_list()
        compared = ["version", "cuda_version", "cudnn_version", "architectures"]
        assert list(installed[compared]) == list(build[compared])  # noqa: F821
        can = snapshot.capabilities.query("framework == 'torch'").set_index("feature").value
        assert (can["bf16"], can["seed"]) == (torch.cuda.is_bf16_supported(), 2**63 + 5)
        libraries = snapshot.libraries.set_index("name")
        major, minor, patch = torch._C._cudnn.getRuntimeVersion()
        assert libraries.version["libcudnn"].startswith(f"{major}.{minor}.{patch}")
        assert list(libraries.origin[["libcuda", "libcudnn"]]) == ["system", "pip"]
        assert set(snapshot.entry_points.status) == {"found"}, snapshot.entry_points.query(
            "status != 'found'"
        )
        assert dx.resolve("cuMemAlloc_v2").via == "dlsym"
        assert dx.resolve("cuGreenCtxCreate", "12.0").via == "cuGetProcAddress, driver's version"

    kernel.attempt("torch.ones(2, device='cuda')[torch.tensor([9], device='cuda')].item()")
    first = kernel.value("[[f.code, f.summary, f.evidence] for f in dx.doctor(deep=True)][0]")
    assert (first[0], first[1].endswith("cell 5")) == ("sticky-error", True)
    assert "works" in first[2]


def test_deep_checks_report_the_true_outcome(kernel):
    @kernel.run
    def _():
        from cuda.bindings import driver

        findings = dx.doctor(deep=True)
        assert driver.cuDeviceGetCount()[0] == 3
        checks = findings.snapshot.checks.set_index("check")
        assert set(checks.outcome.drop("fabric handle")) == {"passed"}, checks.to_string()
        assert all(finding.severity == "info" for finding in findings), findings

        driver.cuInit(0)
        driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
        wanted = driver.CUmemAllocationProp()
        wanted.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        wanted.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        wanted.requestedHandleTypes = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_FABRIC
        status, fabric = driver.cuMemCreate(2**21, wanted, 0)[0], checks.loc["fabric handle"]
        if status:
            assert (fabric.outcome, fabric.step) == ("failed", "cuMemCreate")
            assert status.name in fabric.detail
        else:
            assert fabric.outcome == "passed"
