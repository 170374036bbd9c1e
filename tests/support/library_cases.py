"""Running out of memory under transformers and Lightning, on a simulated GPU and a real one.

A subclass provides `notebook`, a `Notebook`.
"""

import pytest

from tests.support.notebook import blamed, edit, has_line, next_step, prose

USED = "torch.cuda.memory_allocated() / CARD"
FEATURES = """
import functools, torch
CACHE = {}

@torch.no_grad()
def embed(model, key, x):
    if key not in CACHE:
        CACHE[key] = model(x).repeat(1, 64)
    return CACHE[key].mean().item()

@functools.cache
def remembered(model, key, x):
    with torch.no_grad():
        return model(x).repeat(1, 64)
"""
# How the notebook imports it, its call, the name to blame, and the edit that empties it.
CACHES = {
    "a dict": ("import features", "features.embed", "features.CACHE", "features.CACHE.clear()"),
    "a module without a name": (
        "from features import embed; features = ['mine']",
        "embed",
        "features.CACHE",
        "import sys\nsys.modules['features'].CACHE.clear()",
    ),
    "functools.cache": (
        "import features",
        "features.remembered",
        "features.remembered",
        "features.remembered.cache_clear()",
    ),
}
RUN = """
def run(share):
    net = heavy(share); opt = torch.optim.AdamW(net.parameters(), 1e-5, fused=True)
    net(x).sum().backward(); opt.step(); opt.zero_grad()
    return {"model": net, "optimizer": opt, "score": 1}
x = torch.randn(1, 8 * WIDTH, device=DEVICE)
"""
SWEEP = "for lr in range(6): runs[lr] = run(0.1){}"
DATASETS = {
    "tokenized rows": "rows(5000, 1024)",
    "strings": "list(map(str, range(5_000_000)))",
    "a dict of columns": "{'ids': [row['labels'] for row in rows(6000, 1024)]}",
}


def typed(finding, start, call="TrainingArguments"):
    """Code for the arguments that the fix says to give to this call."""
    return f"arguments_in({edit(finding.fix, start)!r}, {call!r})"


class LibraryCases:
    @pytest.fixture
    def lab(self, notebook):
        notebook.run("from tests.support.libraries import *")
        return notebook

    def test_a_trainer_whose_optimizer_does_not_fit(self, lab):
        lab.run("model = deep_llama(0.3); trainer = hf_trainer(model, rows(8, 8))")
        finding = lab.fail("trainer.train()")
        assert finding.code == "oom-model-too-large"
        assert edit(finding.fix, "Training") == 'TrainingArguments(optim="adafactor")'
        lab.follow(finding.fix)
        lab.choose(finding.fix, "del trainer")
        lab.run(f"trainer = hf_trainer(model, rows(8, 8), **{typed(finding, 'Training')})")
        assert lab.value("trainer_learns(trainer)")

    def test_running_on_with_half_an_optimizer_s_state(self, lab):
        lab.run("model = heavy(0.3); opt = torch.optim.AdamW(model.parameters(), foreach=True)")
        lab.run("x = torch.randn(1, 8 * WIDTH, device=DEVICE); model(x).sum().backward()")
        assert "incomplete" in prose(lab.fail("opt.step()").fix)
        outputs = lab.kernel.attempt("opt.step()")
        (note,) = outputs.shown("text/plain")
        assert "KeyError" in outputs.error
        assert "new optimizer" in " ".join(note.replace("#", "").split())
        lab.run("del opt\n%gpu free\nopt = torch.optim.Adafactor(model.parameters(), 1e-4)")
        assert lab.value("learns(lambda: model(x).sum(), opt.step)")
        assert lab.kernel.attempt("opt.state[x]['exp_avg']").shown("text/plain") == []

    def test_a_trainer_s_batch(self, lab):
        lab.run("model = llama(256); fits = largest(lambda n: model(tokens(n), labels=tokens(n)))")
        lab.run("data = rows(n := 12 * int(fits / 8 + 1), TOKENS); sizes = {'max_steps': 1}")
        lab.run("hooks = {'preprocess_logits_for_metrics': lambda logits, labels: logits}")
        lab.run("trainer = hf_trainer(model, data, hooks, **sizes, per_device_train_batch_size=n)")
        finding = lab.fail("trainer.train()")
        assert finding.code == "oom-too-large"
        lab.follow(finding.fix)
        lab.run(
            f"sizes |= {typed(finding, 'Training')}; trainer = hf_trainer(model, data, **sizes)"
        )
        assert lab.value(
            "trainer.args.train_batch_size * sizes['gradient_accumulation_steps'] == n"
        )
        assert lab.value("trainer_learns(trainer)")

    @pytest.mark.parametrize("loop", ["a Trainer", "the user's own"])
    def test_a_batch_of_one(self, lab, loop):
        lab.run(
            "model = llama(256, kv_heads=32)\n"
            "step = lambda n: model(ids := tokens(1, n), labels=ids).loss"
        )
        lab.run("length = 8 * int(1.3 * largest(lambda n: step(8 * n)))")
        trainer = "trainer = hf_trainer(model, rows(2, length), max_steps=1, **{})"
        lab.run(trainer + "\nmodel.eval();")  # as from_pretrained leaves it
        finding = lab.fail("trainer.train()" if loop == "a Trainer" else "step(length).backward()")
        assert (finding.code, "ivide" in finding.fix) == ("oom-too-large", False)
        lab.follow(finding.fix)
        if loop == "a Trainer":
            assert lab.value(typed(finding, "Training")) == {"gradient_checkpointing": True}
            lab.run(trainer.format(typed(finding, "Training")))
        else:
            lab.choose(finding.fix, "model.gradient_checkpointing_enable()")
            lab.run("step(length).backward()")
        assert lab.value("trainer_learns(trainer)")

    def test_an_evaluation_that_gathers_logits(self, lab):
        lab.run("model = llama(inner=256); per_row = model.config.vocab_size * 64 * 4 * SCALE")
        lab.run(
            "n = int(0.04 * CARD / per_row) + 1\n"
            "hooks = {'compute_metrics': lambda p: {'n': len(p.predictions)}}"
        )
        trainer = (
            "trainer = hf_trainer(model, rows(20 * n, 64), hooks, per_device_eval_batch_size=n)"
        )
        lab.run(trainer)
        finding = lab.fail("trainer.evaluate()")
        assert (finding.code, "ivide" in finding.fix) == ("oom-leak", False)
        assert lab.value(typed(finding, "Training")) == {"eval_accumulation_steps": 1}
        lab.follow(finding.fix)
        lab.run(f"hooks |= {typed(finding, 'Trainer(', 'Trainer')}\n{trainer}")
        lab.run("metrics = trainer.evaluate()")
        assert lab.value("metrics['eval_n'] == 20 * n")
        assert lab.value("trainer_learns(trainer)")

    @pytest.mark.parametrize("model", ["model = deep_llama(0.18)", "pass"])
    def test_the_previous_run_s_trainer(self, lab, model):
        share = 0.2 if model == "pass" else 0.18
        lab.run(
            f"model = deep_llama({share})\n"
            "trainer = hf_trainer(model, rows(8, 8)); trainer.train();"
        )
        lab.run(f"{model}\ntrainer2 = hf_trainer(model, rows(8, 8))")
        finding = lab.fail("trainer2.train()")
        assert blamed(finding) == ["oom-leak", "trainer"]
        assert ("only copy" in prose(finding.fix)) == (model != "pass")
        lab.follow(finding.fix)
        lab.choose(finding.fix, "del trainer\n")
        lab.run("trainer2 = hf_trainer(model, rows(8, 8))\n%gpu free")
        assert lab.value("trainer_learns(trainer2)")

    def test_an_earlier_run_beside_a_model_whose_first_weight_is_its_largest(self, lab):
        lab.run(
            "old = heavy(0.5); rows = int(0.08 * CARD / (WIDTH * 4 * SCALE))\n"
            "model = nn.Sequential(nn.Embedding(rows, WIDTH, device=DEVICE), mlp(), mlp())\n"
            "opt = torch.optim.AdamW(model.parameters(), fused=True)"
        )
        lab.run("model(tokens(1, 4)).sum().backward()")
        lab.run("%gpu free\nbeside = block(1 - torch.cuda.memory_allocated() / CARD - 0.162)")
        finding = lab.fail("opt.step(); len(beside)")
        assert blamed(finding) == ["oom-leak", "old"]

    def test_the_previous_run_s_optimizer(self, lab):
        cell = (
            "model{0} = heavy(0.16)\n"
            "opt{0} = torch.optim.AdamW(model{0}.parameters(), 1e-5, fused=True)\n"
            "def train(): model{0}(x).sum().backward(); opt{0}.step(); opt{0}.zero_grad()\ntrain()"
        )
        lab.run("x = torch.randn(1, 8 * WIDTH, device=DEVICE)\n" + cell.format(""))
        finding = lab.fail(cell.format(2))
        assert blamed(finding) == ["oom-leak", "opt"]
        lab.follow(finding.fix)
        lab.choose(finding.fix, "del opt\n")
        lab.run(cell.format(2))
        assert lab.value("[learns(lambda: model2(x).sum(), train), len(model) > 0]") == [True] * 2

    def test_a_pipeline_that_holds_the_model_that_is_loaded_again(self, lab):
        lab.run(cell := "model = deep_llama(0.55)\npipe = text_pipeline(model)")
        finding = lab.fail(cell)
        assert blamed(finding) == ["oom-leak", "model", "pipe"]
        lab.follow(finding.fix)
        lab.choose(finding.fix, "del model, pipe")
        lab.run(cell)

    def test_a_sweep_s_dictionary_of_runs(self, lab):
        lab.run(RUN + "runs = {}")
        finding = lab.fail(SWEEP.format(""))
        assert blamed(finding) == ["oom-leak", "runs"]
        assert "metrics" in prose(finding.fix)
        lab.follow(finding.fix)
        lab.choose(finding.fix, "del runs")
        lab.run("runs = {}\n" + SWEEP.format("['score']"))

    def test_a_sweep_in_a_function_loses_none_of_its_models(self, lab):
        lab.run(f"{RUN}def sweep():\n    runs = {{}}\n    {SWEEP.format('')}")
        finding = lab.fail("sweep()")
        assert blamed(finding) == ["oom-leak", "runs", "sweep()"]
        assert has_line(lab.follow(finding.fix), "`runs[1]['model']`", "`sweep()`")
        assert lab.value(USED) < 0.45

    @pytest.mark.parametrize("way", CACHES)
    def test_a_cache_in_the_user_s_module(self, lab, way):
        start, call, name, emptying = CACHES[way]
        lab.run(
            f"open('features.py', 'w').write({FEATURES!r})\n"
            "__import__('importlib').invalidate_caches()"
        )
        lab.run(f"{start}\nmodel = mlp(); x = inputs(0.05)")
        finding = lab.fail(f"for key in range(40): {call}(model, key, x)")
        assert blamed(finding) == ["oom-leak", name]
        lab.follow(finding.fix)
        assert lab.value(USED) > 0.8
        lab.choose(finding.fix, emptying)
        lab.run(f"{call}(model, 0, x);")
        assert lab.value("mlp_learns(model)")

    def test_a_large_dataset_leaves_the_finding_as_it_is(self, lab):
        lab.run("model = mlp()")
        cell = "kept = []\nfor _ in range(40): kept.append(model(inputs(0.04)).mean())"
        expected = lab.fail(cell)
        for dataset in DATASETS.values():
            lab.run(f"del kept; data = None\n%gpu free\ndata = {dataset}")
            outputs = lab.kernel.attempt(cell)
            finding = lab.first_finding()
            assert finding.summary in outputs.shown("text/plain")[0]
            assert (finding.code, finding.fix) == (expected.code, expected.fix)

    def test_lightning_keeps_its_validation_outputs(self, lab):
        lab.run(
            module := "class Net(Segmenter):\n"
            "    def validation_step(self, x, _): self.val_outputs.append(self.net(x))\n"
            "lit = Net(); lit.val_outputs = []\n"
            "def train(): lit_trainer().fit(lit, loader(3, 0.01), loader(30, 0.05))"
        )
        finding = lab.fail("train()")
        assert blamed(finding) == ["oom-leak", "lit.val_outputs"]
        assert [line for line in finding.fix.splitlines() if line[0] != "#"] == ["%gpu free"]
        lab.follow(finding.fix)
        lab.choose(finding.fix, "lit.val_outputs.clear()")
        lab.run(module.replace("self.net(x))", "self.net(x).argmax(-1).cpu())"))
        assert lab.value("lit_learns(lit, train)")

    @pytest.mark.parametrize("share", [0.04, 0.08], ids=["after the model", "in the model"])
    def test_lightning_s_training_step(self, lab, share):
        lab.run("lit = Segmenter(); trainer = lit_trainer()")
        finding = lab.fail(f"trainer.fit(lit, loader(16, {share}, batch_size=16))")
        assert finding.code == "oom-too-large"
        assert has_line(finding.summary, "forward", "batch")
        lab.follow(finding.fix)
        data, trainer = (typed(finding, "DataLoader", call) for call in ("DataLoader", "Trainer"))
        lab.run(f"def train(): lit_trainer(**{trainer}).fit(lit, loader(16, {share}, **{data}))")
        assert lab.value(f"{data}['batch_size'] * {trainer}['accumulate_grad_batches']") == 16
        assert lab.value("lit_learns(lit, train)")

    def test_free_leaves_the_user_s_optimizer_that_a_hidden_module_wraps(self, lab):
        lab.run(
            "net = Segmenter().net; opt = torch.optim.AdamW(net.parameters())\n"
            "def fit():\n    lit = Segmenter(); lit.net, lit.head = net, heavy(0.05)\n"
            "    lit.configure_optimizers = lambda: opt\n"
            "    lit_trainer().fit(lit, loader(2, 0.001))\n    return lit.to(DEVICE)"
        )
        lab.run("fit()")
        assert "`recovered_model`" in lab.follow("%gpu free")
        assert lab.value("len(opt.state)") == 4

    def test_a_kept_model_s_list_of_outputs_can_be_emptied(self, lab):
        lab.run("def fit(): lit = Segmenter(); lit.outputs = [block(0.1) for _ in range(3)]; 1 / 0")
        lab.kernel.attempt("fit()")
        lab.choose(next_step(lab.follow("%gpu free")), "recovered_model.outputs.clear()")
        assert lab.value(USED) < 0.02

    def test_free_drops_the_optimizer_that_a_lightning_module_holds(self, lab):
        lab.run(
            "def fit():\n    lit = Segmenter(); lit.net = heavy(0.1)\n"
            "    lit_trainer().fit(lit, DataLoader(torch.randn(2, 8 * WIDTH)))\n"
            "    lit.to(DEVICE), [s.update({k: v.to(DEVICE) for k, v in s.items()})"
            " for s in lit.trainer.optimizers[0].state.values()]\n"
            "    1 / 0"
        )
        lab.kernel.attempt("fit()")
        assert lab.value(USED) > 0.25
        assert has_line(lab.follow("%gpu free"), "`lit`", "`fit()`")
        assert lab.value(USED) == pytest.approx(0.1, abs=0.02)
