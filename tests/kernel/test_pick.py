"""`%gpu pick`."""

from tests.support.simulated import uuid


def test_the_magic_sets_the_variable_and_can_pick_again(sim, start_kernel):
    (sim.folder / "processes").write_text(f"0 1 {2**34}\n1 1 {2**33}\n")
    kernel = start_kernel(sim.configure(gpus=4, CUDA_VISIBLE_DEVICES="0,1,2"))
    assert "cuda:0 is GPU2" in kernel.run("%load_ext devexplorer\nimport os\n%gpu pick").stdout
    assert kernel.value("os.environ['CUDA_VISIBLE_DEVICES']") == uuid(2)
    kernel.run("%gpu pick 2 --min-free 30")
    assert kernel.value("dx.snapshot().devices.ordinal.dropna().to_dict()") == {
        "GPU1": 1,
        "GPU2": 0,
    }
    for words in ("2 --min-free=30GiB", "2 --min-free 30 GB", "--min-free .5 2"):
        assert "cuda:1 is GPU1" in kernel.run(f"%gpu pick {words}").stdout
    assert "GPU3" in kernel.attempt("%gpu pick 4").stderr
    for words in ("two", "2 GiB", "1 2", "--min-free 1.5.2", "--min-free 8B", "--min-free=-1"):
        assert "%gpu pick [N] [--min-free GIB]" in kernel.attempt(f"%gpu pick {words}").stderr
