"""Cells that reach a variable without naming it, and cells that only look as if they might."""

import pytest

from tests.support.notebook import divisor

STEP = "model(inputs({})).mean().backward()"
# What an earlier cell defined, and the failed cell's way to `teacher_1`.
UNNAMED_READS = {
    "vars": ("", "vars()[f'teacher_{n}']"),
    "locals": ("", "locals()[f'teacher_{n}']"),
    "eval": ("", "eval(f'teacher_{n}')"),
    "exec": ("", "exec(f'teacher_{n}.eval()')"),
    "the shell": ("", "get_ipython().user_ns[f'teacher_{n}']"),
    "the module": ("import sys", "getattr(sys.modules[__name__], f'teacher_{n}')"),
    "an alias": ("scope = globals()", "scope[f'teacher_{n}']"),
    "a function": ("def get(): return globals()[f'teacher_{n}']", "get()"),
    "two functions": ("get = lambda: eval(f'teacher_{n}')\ndef ask(): return get()", "ask()"),
    "a decorated function": ("@torch.no_grad()\ndef get(): return eval(f'teacher_{n}')", "get()"),
    "a method": (
        "class Zoo:\n    def get(self): return globals()[f'teacher_{n}']\nzoo = Zoo()",
        "zoo.get()",
    ),
}
LOOKALIKES = {
    "a model's eval": ("def check(): model.eval()", "model.eval(); check()"),
    "the user's eval": ("def eval(model): pass", "eval(model)"),
    "an object's vars": ("", "vars(model)"),
    "a function's locals": ("def check(x): return locals()", "check(1)"),
    "a model's modules": ("def check(): model.modules()", "model.modules(); check()"),
    "a function that is not called": ("def names(): return list(globals())", "pass"),
}


class UsageCases:
    """Needs the fixture `notebook`."""

    @pytest.mark.parametrize("way", UNNAMED_READS)
    def test_a_model_that_the_cell_reaches_unnamed_is_kept(self, notebook, way):
        earlier, read = UNNAMED_READS[way]
        notebook.run(f"n = 1; model = mlp(); teacher_1 = heavy(0.6)\n{earlier}")
        finding = notebook.fail(f"{STEP.format(0.6)}\n{read};")
        notebook.follow(finding.fix)
        assert notebook.value("'teacher_1' in globals()")
        notebook.run(f"{STEP.format(0.6 / divisor(finding))}\n{read};")

    @pytest.mark.parametrize("way", LOOKALIKES)
    def test_a_model_that_the_cell_cannot_reach_is_deleted(self, notebook, way):
        earlier, line = LOOKALIKES[way]
        notebook.run(f"model = mlp(); teacher_1 = heavy(0.6)\n{earlier}")
        cell = f"{STEP.format(0.6)}\n{line};"
        notebook.follow(notebook.fail(cell).fix)
        notebook.run(cell)

    def test_a_model_that_a_function_reads_before_the_cell_replaces_it_is_kept(self, notebook):
        notebook.run("model = mlp(); best = heavy(0.6)\ndef compare(): return len(best)")
        cell = f"compare()\n{STEP}\nbest = model"
        finding = notebook.fail(cell.format(0.6))
        notebook.follow(finding.fix)
        assert notebook.value("'best' in globals()")
        notebook.run(cell.format(0.6 / divisor(finding)))

    def test_a_model_that_the_cell_replaces_before_a_function_reads_it_is_deleted(self, notebook):
        notebook.run("def train(): return len(model)")
        notebook.run(cell := "model = heavy(0.6)\ntrain();")
        notebook.follow(notebook.fail(cell).fix)
        notebook.run(cell)
