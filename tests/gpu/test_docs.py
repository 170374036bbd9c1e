"""The docstrings' examples that need a GPU, and are skipped elsewhere."""

import pytest

pytestmark = pytest.mark.gpu


def test_the_examples_that_need_a_gpu_hold(kernel):
    @kernel.run
    def _():
        import doctest

        import torch

        import devexplorer as dx

        torch.ones(1, device="cuda")
        dx.actions.empty_cache()
        names = sorted(dx.actions.__all__, key=lambda name: name != "empty_cache")
        owners = [*(getattr(dx.actions, n) for n in names if "set_" not in n[:4]), dx.holders]
        runner = doctest.DocTestRunner()
        for owner in (*owners, dx.Snapshot.checks):
            text = owner.__doc__.replace("# doctest: +SKIP", "")
            test = doctest.DocTestParser().get_doctest(text, {}, repr(owner), None, None)
            test.globs = globals()  # so that the examples' variables are the notebook's
            runner.run(test, clear_globs=False, out=(report := []).append)
            assert not report, report
        assert runner.tries > len(owners)
