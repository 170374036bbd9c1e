"""`torch.compile` while lines are timed. Each case has a new process, since Dynamo's marks last."""

import pytest

import devexplorer as dx


@pytest.mark.parametrize("when", ["before", "inside"])
def test_torch_compiles_the_same_frames_whenever_it_is_imported(when, no_driver, needs_torch):
    no_driver.environment["IMPORT_TORCH"] = when

    @no_driver.run
    def _():
        import os
        import sys

        def compile_and_run():
            import torch
            from torch._dynamo.utils import counters

            def whole(x):
                return x.sin() + 1

            def broken(x):
                torch._dynamo.graph_break()
                return x + 1

            def pieces(x):
                yield x.sin()
                torch._dynamo.graph_break()
                yield x.cos()

            torch.compiler.reset()
            counters.clear()
            functions = [
                torch.compile(whole, backend="eager", fullgraph=True),
                torch.compile(lambda x: broken(x.sin()).cos(), backend="eager"),
                torch.compile(lambda x: sum(pieces(x)), backend="eager"),
            ]
            results = [function(torch.ones(3)).tolist() for function in 2 * functions]
            with torch.compiler.set_stance("fail_on_recompile"):
                results.append(functions[0](torch.ones(3)).tolist())
            return results, [dict(counters[name]) for name in ("stats", "frames", "graph_break")]

        assert "torch" not in sys.modules
        if os.environ["IMPORT_TORCH"] == "before":
            __import__("torch._dynamo")
        with dx.record(lines=True) as r:
            timed = compile_and_run()
        plain = compile_and_run()
        assert timed == plain, (timed, plain)
        assert plain[1][0]["unique_graphs"] > 1
        assert r.lines.hits[r.lines.source.str.contains("return results")].sum() == 1
