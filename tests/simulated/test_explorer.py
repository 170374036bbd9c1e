"""`%gpu` in a terminal."""


def test_terminal_ipython_gets_text(sim):
    result = sim.python("-m", "IPython", "--ipython-dir=.", "--ext=devexplorer", "-c", "%gpu")
    assert "GPU0    cuda:0  Simulated GPU" in result.stdout
