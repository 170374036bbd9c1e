"""The tables and views of a cluster, on made-up hosts."""

from itertools import pairwise

import ipywidgets as w
import pytest

import devexplorer as dx
from tests.support import fleets, views


def test_the_odd_one_out():
    cluster = fleets.fleet(9)
    odd = cluster.odd_ones.set_index("host")
    assert odd.aspect.to_dict() == {
        "node001": "driver",
        "node002": "PCIe link width",
        "node003": "uncorrected ECC errors",
        "node004": "topology",
    }
    assert list(odd.loc["node002", ["value", "usual"]]) == ["x16, but GPU3: x8", "x16"]
    assert fleets.fleet(2).odd_ones.usual.isna().tolist() == [True, True]
    assert dx.doctor(cluster)[0].summary.startswith("node003: GPU3")


def test_a_fleets_tables_diffs_and_files(tmp_path):
    cluster = fleets.fleet(3)
    assert dx.device("node002:GPU3", cluster)["host"] == "node002"
    assert list(cluster.memory.columns[:2]) == ["host", "device"]
    assert set(dx.diff(cluster.host("node000"), cluster.host("node001")).field) == {
        "driver_version"
    }
    assert dx.diff(cluster, fleets.fleet(4)).to_numpy().tolist() == [
        ["device", "node003", "host", "absent", "present"]
    ]
    assert dx.load(cluster.save(tmp_path / "c.json")).properties.equals(cluster.properties)
    files = [cluster.host(name).save(tmp_path / f"{name}.json") for name in cluster.hosts.host]
    assert dx.load(*files).odd_ones.equals(cluster.odd_ones)
    attempts = {
        "Did you mean 'node00": lambda: cluster.host("node00"),
        "not of different, named hosts": lambda: dx.load(files[0], files[0]),
        "only with a cluster": lambda: dx.diff(cluster, files[0]),
        "too many for one heatmap": fleets.fleet(40).plot_peers,
    }
    for message, attempt in attempts.items():
        with pytest.raises(dx.DevExplorerError, match=message):
            attempt()


def test_the_explorer_shows_the_fleet_and_then_the_host_that_is_picked():
    explorer = dx.explore(fleets.fleet(128))
    assert "node127:GPU7" in views.markup(explorer)
    picker = views.find(explorer, w.Dropdown)
    picker.value = "node002"
    assert "The PCIe link of GPU3" in views.markup(views.tab(explorer, "Doctor"))
    assert "An update failed" not in views.markup(explorer)
    explorer.close()


def test_a_large_heatmap_keeps_legible_labels_and_its_text():
    figure = fleets.rack().plot_peers()
    figure._repr_png_()
    (axes,) = figure.axes
    boxes = [label.get_window_extent() for label in axes.get_yticklabels()]
    assert not any(a.overlaps(b) for a, b in pairwise(boxes))
    assert axes.get_yticklabels()[0].get_fontsize() >= 7
    assert {text.get_text() for text in axes.texts} == {"NV18", "SYS"}


def test_every_release_finds_a_workers_answers_under_the_same_names():
    """A client imports this module by name on workers, which may run another release."""
    from devexplorer.api.cluster.answers import remote_call
    from devexplorer.query import worker

    assert "devexplorer.query.worker" in remote_call().__code__.co_consts
    assert {"visible_uuids", "host_snapshot"} <= set(vars(worker))


def test_a_cluster_with_a_modelled_demo_is_not_called_recorded(tmp_path):
    files = [dx.demo(name).save(tmp_path / f"{name}.json") for name in ("h100", "hgx-h100")]
    assert "Demo h100, hgx-h100 (modelled)" in repr(dx.load(*files))
