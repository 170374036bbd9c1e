"""`dx.measure()`. The simulated driver moves its clock by the figures that are expected here."""

import re

import pytest

import devexplorer as dx


def measure(sim, arguments=""):
    call = f"dx.measure(max_bytes=2**20, {arguments}).save('m.json')"
    note_pid = "import os, pathlib; pathlib.Path('pid').write_text(str(os.getpid()))"
    result = sim.python("-c", f"import devexplorer as dx; {note_pid}; {call}")
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return dx.load(sim.folder / "m.json")


def by_route(snapshot, source, target):
    return snapshot.transfers.query("source == @source and target == @target").set_index("route")


def test_every_route_is_timed_and_checked_from_a_helper(sim):
    snapshot = measure(
        sim.configure(gpus=5, nvlink="pairs", fast=4, CUDA_VISIBLE_DEVICES="0,1,2,3")
    )
    bandwidth, latency, check = map(snapshot.peers, ("bandwidth", "latency", "check"))
    assert list(bandwidth.index) == ["host", "GPU0", "GPU1", "GPU2", "GPU4"]
    assert list(bandwidth.loc["GPU0"]) == [22, 700, 90, 24, 10]
    assert list(latency.loc["GPU0"]) == [2, 1, 2.5, 2.5, 12]
    assert list(check.loc["GPU0"]) == ["verified"] * 4 + ["through the host"]
    assert by_route(snapshot, "host", "GPU4").bandwidth_gb_per_second.to_dict() == {
        "pinned": 25,
        "pageable": 6,
    }
    assert by_route(snapshot, "GPU1", "GPU0").bandwidth_gb_per_second.to_dict() == {
        "peer access off": 10,
        "peer access on": 90,
    }
    refused = by_route(snapshot, "GPU0", "GPU4").loc["peer access on"]
    assert (refused.outcome, refused.advertised) == ("unsupported", False)
    assert 'dx-problem"' not in snapshot._repr_html_()
    assert (sim.folder / "pid").read_text() not in (sim.folder / "log").read_text().split()
    assert "90.0" in [text.get_text() for text in snapshot.plot_peers("bandwidth").axes[0].texts]


@pytest.mark.parametrize(
    ("fault", "outcome"), [("corrupt", "corrupt"), ("lost", "corrupt"), ("hang", "timed out")]
)
def test_a_bad_link_is_named_beside_what_was_advertised_and_costs_no_other(fault, outcome, sim):
    snapshot = measure(sim.configure(gpus=3, bad_peers=fault))
    routes = by_route(snapshot, "GPU0", "GPU1")
    assert routes.outcome.to_dict() == {
        "peer access off": "through the host",
        "peer access on": outcome,
    }
    assert routes.advertised.all()
    assert snapshot.peers("bandwidth").isna().loc["GPU0", "GPU1"]
    assert snapshot.peers("check").stack().value_counts().to_dict() == {"verified": 14, outcome: 1}
    assert re.search(f"GPU0 → GPU1.*peer access on.*{outcome}", repr(snapshot))


def test_peer_access_that_is_advertised_but_refused(sim):
    snapshot = measure(sim.configure(gpus=2, faults=["217 cuCtxEnablePeerAccess 1"]))
    assert snapshot.peers("check").loc["GPU0", "GPU1"] == "unsupported"
    assert by_route(snapshot, "GPU0", "GPU1").advertised["peer access on"]
    assert "advertis" in repr(snapshot)


def test_a_gpu_whose_host_copies_are_corrupt_blames_no_link(sim):
    outcomes = measure(sim.configure(gpus=2, corrupt=1)).transfers.outcome
    assert set(outcomes) == {"corrupt", "skipped"}
    assert (outcomes == "corrupt").sum() == 2


def test_a_gpu_in_use_is_skipped_unless_asked_and_buffers_fit_what_is_free(sim):
    sim.configure(gpus=2)
    (sim.folder / "processes").write_text(f"1 1 {(40960 - 480 - 16) * 2**20}\n")
    snapshot = measure(sim)
    assert list(snapshot.peers("check").loc["host"].dropna()) == ["verified", "skipped"]
    assert re.search(r"PID 1\b.*GPU1.*include_busy", repr(snapshot))
    assert (sim.folder / "log").read_text().count("cuDevicePrimaryCtxRetain") == 1

    @sim.run
    def _():
        transfers = dx.measure("GPU1", include_busy=True, max_bytes=2**24).transfers
        assert set(zip(transfers.outcome, transfers.size_bytes, strict=True)) == {
            ("verified", 2**22)
        }


def test_the_time_limit_holds_and_blames_no_link(sim):
    snapshot = measure(sim.configure(faults=["hang cuMemHostAlloc -1"]), "time_limit_seconds=2")
    transfers = snapshot.transfers
    assert list(transfers.outcome) == ["skipped"] * 5
    assert transfers.note.str.contains("time limit").all()
    assert "copy-fault" not in [finding.code for finding in dx.doctor(snapshot)]


def test_bad_arguments_name_the_cause(sim, no_driver):
    @sim.configure(gpus=2, CUDA_VISIBLE_DEVICES=0).run
    def _():
        import pytest

        attempts = {
            "GPU1": {"devices": ["GPU1"]},
            "cuda:7": {"devices": 7},
            "empty": {"devices": []},
            "time limit": {"time_limit_seconds": 0},
            "max_bytes": {"max_bytes": 5},
        }
        for message, arguments in attempts.items():
            with pytest.raises(dx.DevExplorerError, match=message):
                dx.measure(**arguments)

    refusal = no_driver.python("-c", "import devexplorer as d; d.measure()").stderr
    assert re.search(r"DevExplorerError.*dx\.demo", refusal)


def test_the_last_measurement_is_in_later_snapshots_and_the_doctor_judges_it(sim):
    @sim.configure(gpus=3, bad_peers="corrupt").run
    def _():
        import os

        def has_finding():
            return "copy-fault" in [finding.code for finding in dx.doctor()]

        assert dx.snapshot().transfers.empty
        assert not has_finding()
        dx.measure([0, 1], max_bytes=2**20)
        dx.measure(2, max_bytes=2**20)
        check = dx.snapshot().peers("check")
        assert (check.loc["GPU0", "GPU1"], check.loc["host", "GPU2"]) == ("corrupt", "verified")
        assert has_finding()
        del os.environ["SIM_BAD_PEERS"]
        dx.measure([0, 1], max_bytes=2**20)
        assert not has_finding()
