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
    "a function further down": ("", "def get(): return globals()[f'teacher_{n}']\nget()"),
}
LOOKALIKES = {
    "a model's eval": ("def check(): model.eval()", "model.eval(); check()"),
    "the user's eval": ("def eval(model): pass", "eval(model)"),
    "an object's vars": ("", "vars(model)"),
    "a function's locals": ("def check(x): return locals()", "check(1)"),
    "a model's modules": ("def check(): model.modules()", "model.modules(); check()"),
    "a test for a name": ("", "'trainer' in locals(), 'trainer' not in globals()"),
    "a test for a module": ("import sys", "'colab' in sys.modules, model.modules()"),
    "another lambda": ("parse = lambda text: eval(text)\ntwice = lambda n: 2 * n", "twice(1)"),
    "a function that is not called": ("def names(): return list(globals())", "pass"),
}
# What an earlier cell defined, and a cell that needs `best` although it assigns it.
NEEDED_FIRST = {
    "a function": ("def compare(): return len(best)", f"compare()\n{STEP}\nbest = model"),
    "a lookup": ("", f"len(vars()['best'])\n{STEP}\nbest = model"),
    "a hook": (
        "def hook(*_): len(best)\nmodel.register_forward_hook(hook);",
        f"{STEP}\nbest = model",
    ),
    "a partial": (
        "from functools import partial\n"
        "def distill(x, heat): len(best); model(x).mean().backward()\n"
        "step = partial(distill, heat=2)",
        "step(inputs({}))\nbest = model",
    ),
    "a branch not taken": ("score = 0", f"{STEP}\nif score > 1: best = model\nlen(best);"),
}
# What an earlier cell defined, and a cell that builds `model` again before anything reads it.
REPLACED_FIRST = {
    "a later call": ("def train(): return len(model)", "model = heavy(0.6)\ntrain();"),
    "a callback": ("def collate(): return model", "callbacks = [collate]\nmodel = heavy(0.6)"),
    "a definition": ("def step(): return model", "def train(): step()\nmodel = heavy(0.6)"),
    "a lookup of its class": ("", "build = globals()['heavy']\nmodel = build(0.6)"),
    "another method": (
        "class Net(nn.Module):\n"
        "    def __init__(self): super().__init__(); self.body = heavy(0.6)\n"
        "    def save(self): return model.state_dict()",
        "model = Net()",
    ),
    "an optimizer too": (
        "def train(): optimizer.step(); len(model)",
        "model = heavy(0.6)\noptimizer = torch.optim.SGD(model.parameters())\ntrain()",
    ),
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

    @pytest.mark.parametrize("way", NEEDED_FIRST)
    def test_a_model_that_the_cell_needs_and_then_assigns_is_kept(self, notebook, way):
        earlier, cell = NEEDED_FIRST[way]
        notebook.run(f"model = mlp(); best = heavy(0.6)\n{earlier}")
        finding = notebook.fail(cell.format(0.6))
        notebook.follow(finding.fix)
        assert notebook.value("'best' in globals()")
        notebook.run(cell.format(0.6 / divisor(finding)))

    @pytest.mark.parametrize("way", REPLACED_FIRST)
    def test_a_model_that_the_cell_builds_again_is_deleted(self, notebook, way):
        earlier, cell = REPLACED_FIRST[way]
        notebook.run(f"{earlier}\n{cell}")
        notebook.follow(notebook.fail(cell).fix)
        notebook.run(cell)
