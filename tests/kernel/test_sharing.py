"""The magics that paste, open and compare."""

from tests.support.samples import SAMPLES


def test_the_magics(no_driver, start_kernel):
    kernel = start_kernel(no_driver)
    kernel.run("%load_ext devexplorer")
    shown = kernel.run(f"%%gpu_paste -o theirs\n{SAMPLES['pair-topo.txt']}").shown("text/plain")
    assert shown[0].splitlines()[1].startswith("Pasted nvidia-smi topo -m")
    assert "line 4" in kernel.attempt("%%gpu_paste\n GPU0 GPU1\nGPU0 X PIX\nGPU1 PIX").stderr
    assert "NV1" in kernel.run("%gpu diff theirs dgx1-v100").shown("text/html")[0]
    assert "%gpu diff A [B]" in kernel.attempt("%gpu diff").stderr
