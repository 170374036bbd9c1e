"""Intel's and AMD's devices in a notebook, through doubles of torch and dpctl."""

import pytest

import devexplorer as dx
from tests.support import doubles
from tests.support.doubles import BUILDS


@pytest.mark.parametrize(("build", "prefix", "word"), BUILDS)
def test_a_kernel_at_work(build, prefix, word, no_driver, start_kernel):
    kernel = start_kernel(doubles.install(no_driver, torch=build))
    kernel.run(
        f"%load_ext devexplorer\n%gpu watch\nimport torch\nword, label = {word!r}, '{prefix}1'"
    )
    footer = kernel.run("weights = torch.Tensor(2**30, f'{word}:1')").shown("text/plain")[0]
    assert all(part in footer for part in (f"{word}:1", "context", "+1.0 GiB"))
    kernel.run("torch.Tensor(2**29, f'{word}:1')")

    @kernel.run
    def _():
        import os

        import torch

        from devexplorer.frameworks.base import BORROWED

        word, label, weights = (globals()[name] for name in ("word", "label", "weights"))
        backend = getattr(torch, word)
        side, foreign = backend.Stream(device_index=1), backend.get_stream_from_external(2**44, 1)  # noqa: F841
        dx.actions.set_stream(side)
        assert dx.actions.set_device(f"{word}:1").device.tolist() == [label]
        snapshot = dx.snapshot()
        assert snapshot.contexts.query("current").device.tolist() == [label]
        streams = snapshot.streams.set_index("names")
        assert list(streams.loc["side", ["device", "roles", "state"]]) == [
            label,
            "current",
            "not queried",
        ]
        assert streams.note["foreign"] == BORROWED
        parts = snapshot.memory.set_index(["device", "part"]).bytes[label]
        assert (parts["live arrays"], parts.sum()) == (3 * 2**29, 64 * 2**30)
        assert set(snapshot.allocator_stats.pool) == {"all", "small", "large"}
        assert dx.holders(label)[["path", "root"]].to_numpy().tolist() == [
            ["weights", "variable"],
            ["Out[4]", "output"],
        ]
        located = dx.locate(weights)
        assert (located.size_bytes, located.kind, located.device) == (2**30, "device", label)
        assert all(name in repr(located) for name in ("weights", f"{word}:1"))
        assert dx.release().reference_bytes == 2**29
        assert backend.memory_reserved(1) == 2**30
        assert torch._backend.state.waits == []
        dx.actions.synchronize(label), dx.actions.reset_peak_stats()
        assert (torch._backend.state.waits, torch._backend.pool(1)["peak"]) == ([1], 2**30)
        assert dx.load(snapshot.save("x.json")).devices.equals(snapshot.devices)

        os.environ["ZE_AFFINITY_MASK"] = os.environ["HIP_VISIBLE_DEVICES"] = "0"
        findings = {finding.code: finding.evidence for finding in dx.doctor()}
        assert "selector-late" in findings
        assert "cell 3" in findings["fork-unsafe"]
        backend._is_in_bad_fork = lambda: True
        findings = {finding.code: finding.summary for finding in dx.doctor()}
        assert ("XPU" if word == "xpu" else "ROCm") in findings["bad-fork"]
