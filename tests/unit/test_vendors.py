"""Intel's and AMD's device nodes, and the Intel demo."""

import devexplorer as dx
from devexplorer.query.nvml.system import read_system


def test_device_nodes_are_found_by_vendor(tmp_path):
    for name, vendor in (("renderD128", "0x8086"), ("renderD129", "0x10de")):
        for path, text in (
            (f"sys/class/drm/{name}/device/vendor", vendor),
            (f"dev/dri/{name}", ""),
            ("dev/kfd", ""),
        ):
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
    nodes = [(node.path, node.vendor, node.is_open) for node in read_system(tmp_path).nodes]
    assert nodes == [("/dev/kfd", "AMD", True), ("/dev/dri/renderD128", "Intel", True)]


def test_the_intel_demo_has_tiles_and_xe_links():
    links = dx.demo("max-1550").peers("link")
    assert links.equals(links.T)
    assert sorted(links.loc["XPU0/0"]) == ["MDF", "X", *["XL*"] * 3, *["XL8"] * 3]
