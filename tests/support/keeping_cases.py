"""What the user has must outlive each fix and each `%gpu free`, on a simulated GPU and a real one.

A subclass provides `notebook`, a `Notebook`, whose `follow` checks that nothing is lost.
"""

import pytest

from tests.support.notebook import blamed, divisor, next_step, prose

STEP = "model(inputs({})).mean().backward()"
USED = "torch.cuda.memory_allocated() / CARD"
# What an earlier cell defined, and the failed cell's way to `teacher`, which it does not name.
UNNAMED_READS = {
    "a later cell": ("", "pass"),
    "eval": ("", "eval('teacher')"),
    "a function": ("def get(): return teacher", "get()"),
    "a comprehension": ("", "[len(teacher) for _ in range(1)]"),
    "a dataset": (
        "class Data:\n    def __getitem__(self, n): return teacher\ndata = Data()",
        "data[0]",
    ),
}
# What an earlier cell defined, and a cell that builds `model` again before anything reads it.
REPLACED_FIRST = {
    "a later call": ("def train(): return len(model)", "model = heavy(0.6)\ntrain();"),
    "a class": (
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
FIT = """
def fit(end):
    net = heavy(0.1)
    opt = torch.optim.AdamW(net.parameters())
    x = torch.randn(1, 8 * WIDTH, device=DEVICE)
    net(x).sum().backward(); opt.step()
    trained.append(float(net[0].weight.detach().sum()))
    loss = net(x).sum()
    return end(net, opt, loss)
trained = []
"""
# How the function ends, and where the model's weights then are.
ENDINGS = {
    "an error": ("1 / 0", "recovered_model[0].weight"),
    "an interrupt": ("exec('raise KeyboardInterrupt')", "recovered_model[0].weight"),
    "the model": ("net", "recovered_model[0].weight"),
    "a tuple": ("(net, opt, loss)", "recovered_model[0].weight"),
    "a copy of its state": (
        "{'best': {k: v.clone() for k, v in net.state_dict().items()}, 'opt': opt}",
        "recovered_model['0.weight']",
    ),
    "its state": ("(net.state_dict(), opt.state)", "recovered_model['0.weight']"),
}


class KeepingCases:
    def test_a_result_s_loss_is_detached_and_its_model_stays(self, notebook):
        notebook.run("def fit():\n    net = mlp()\n    return net, net(inputs(0.6)).mean()")
        notebook.run(cell := "result = fit()")
        finding = notebook.fail(cell)
        assert (finding.code, "\nresult[1].detach_();\n" in finding.fix) == ("oom-leak", True)
        notebook.follow(finding.fix)
        assert notebook.value("mlp_learns(result[0])")
        notebook.run(cell)

    @pytest.mark.parametrize("way", UNNAMED_READS)
    def test_an_earlier_model_is_the_user_s_to_delete(self, notebook, way):
        earlier, read = UNNAMED_READS[way]
        notebook.run(f"model = mlp(); teacher = heavy(0.6)\n{earlier}")
        finding = notebook.fail(f"{STEP.format(0.6)}\n{read};")
        notebook.follow(finding.fix)
        assert ("only copy" in prose(finding.fix)) == ("#     del teacher" in finding.fix)
        notebook.run(f"{STEP.format(0.6 / divisor(finding))}\n{read}; len(teacher);")
        assert notebook.value("mlp_learns(model)")

    def test_embeddings_are_named_with_what_deleting_them_frees(self, notebook):
        notebook.run("model = mlp(); embeddings = block(0.6)")
        finding = notebook.fail(cell := STEP.format(0.6))
        held = notebook.value(
            "__import__('devexplorer.model.units').model.units.size(embeddings.numel() * SCALE)"
        )
        assert (blamed(finding), held in finding.summary) == (["oom-leak", "embeddings"], True)
        notebook.follow(finding.fix)
        notebook.choose(finding.fix, "del embeddings")
        notebook.run(cell)

    def test_a_sum_that_the_cell_adds_to_further_down(self, notebook):
        notebook.run("model = mlp(); acc = model(inputs(0.6)).mean(); before = acc.item()")
        finding = notebook.fail(cell := f"{STEP.format(0.6)}\nacc += 1")
        assert blamed(finding) == ["oom-leak", "acc"]
        notebook.follow(finding.fix)
        notebook.run(cell)
        assert notebook.value("acc.item() - before") == pytest.approx(1)

    @pytest.mark.parametrize("way", REPLACED_FIRST)
    def test_a_model_that_the_cell_builds_again(self, notebook, way):
        earlier, cell = REPLACED_FIRST[way]
        notebook.run(f"{earlier}\n{cell}")
        finding = notebook.fail(cell)
        assert finding.code == "oom-leak"
        assert "recovered_model" not in notebook.follow(
            finding.fix
        )  # the half-built one is no loss
        notebook.choose(finding.fix, "del model")
        notebook.run(cell)

    @pytest.mark.parametrize("ending", ENDINGS)
    def test_free_keeps_a_model_s_only_copy(self, notebook, ending):
        end, weight = ENDINGS[ending]
        notebook.run(FIT)
        notebook.kernel.attempt(f"fit(lambda net, opt, loss: {end})")
        assert notebook.value("dx.release(dry_run=True).kept") == ["recovered_model"]
        assert notebook.value("'recovered_model' in globals()") is False
        report = notebook.follow("%gpu free")
        assert "`recovered_model`" in report
        assert notebook.value(f"float({weight}.detach().sum()) == trained[0]")
        assert notebook.value(USED) == pytest.approx(0.1, abs=0.02)
        if "[0]" in weight:
            notebook.run("x = torch.randn(1, 8 * WIDTH, device=DEVICE); net = recovered_model")
            notebook.run(
                "def train(): net(x).sum().backward();"
                " torch.optim.SGD(net[-1:].parameters(), 1).step()"
            )
            assert notebook.value("learns(lambda: net(x).sum(), train)")
            notebook.run("del net")
        notebook.choose(next_step(report), "del recovered_model")
        assert notebook.value(USED) < 0.02

    def test_a_backbone_outlives_the_constructor_that_it_was_given_to(self, notebook):
        notebook.run(
            "class Classifier(nn.Module):\n"
            "    def __init__(self, body): super().__init__(); self.parts = body, heavy(1.1)"
        )
        notebook.follow(notebook.fail("classifier = Classifier(mlp())").fix)
        assert notebook.value(f"[mlp_learns(recovered_model), {USED} < 0.1]") == [True, True]

    def test_free_keeps_a_parameter_and_an_output_s_metrics(self, notebook):
        notebook.run(FIT + "nn.Parameter(torch.ones(9, device=DEVICE)), block(0.1)")
        notebook.run("fit(lambda net, *_: {'model': net, 'accuracy': 0.9})")
        notebook.follow("%gpu free")
        assert notebook.value("[len(recovered_model) > 1, len(recovered_model_2)]") == [True, 9]
        assert notebook.value("[result['accuracy'] for result in Out.values()]") == [0.9]
        assert notebook.value(USED) == pytest.approx(0.1, abs=0.02)

    def test_a_kept_model_replaces_no_variable_and_all_drops_it(self, notebook):
        notebook.run(FIT + "recovered_model = ['mine']")
        notebook.kernel.attempt(cell := "fit(lambda *_: 1 / 0)")
        assert "`recovered_model_2`" in notebook.follow("%gpu free")
        notebook.kernel.attempt(cell)
        assert "recovered_model_3" not in notebook.follow("%gpu free --all")
        assert notebook.value(USED) == pytest.approx(0.1, abs=0.02)

    def test_a_model_that_an_old_output_holds_is_named_as_the_cause(self, notebook):
        notebook.run("model = mlp(); heavy(0.6)")
        finding = notebook.fail(cell := STEP.format(0.6))
        assert finding.code == "oom-hidden"
        notebook.choose(next_step(notebook.follow(finding.fix)), "del recovered_model")
        notebook.run(cell)

    def test_a_deleted_model_that_was_once_shown_is_freed(self, notebook):
        notebook.run("model = mlp(); old = heavy(0.6); old.eval()")
        finding = notebook.fail(cell := STEP.format(0.6))
        notebook.follow(finding.fix)
        notebook.choose(finding.fix, "del old")
        notebook.run(cell)

    def test_an_output_is_dropped_only_for_a_gain_that_matters(self, notebook):
        notebook.run("{'accuracy': 0.9, 'loss': torch.ones((), device=DEVICE)}")
        notebook.run("block(0.1)")
        assert "Out[" in notebook.follow("%gpu free")
        assert notebook.value("[result['accuracy'] for result in Out.values()]") == [0.9]
        assert notebook.value(USED) < 0.02
