"""Real models run out of memory on a simulated GPU, whose tensors are on the host."""

import importlib.util
import re

import pytest

from tests.support import simulated
from tests.support.keeping_cases import KeepingCases
from tests.support.kernel import kernel_in_new_folder
from tests.support.library_cases import LibraryCases
from tests.support.notebook import Notebook, prose
from tests.support.training_cases import TrainingCases, WholeCardCases

pytestmark = pytest.mark.xdist_group("training")  # they share a kernel, for its imports


# Without these, glibc returns each freed tensor to the system, and the next one faults it in again.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": 0, "MALLOC_TRIM_THRESHOLD_": 2**32}


def import_the_libraries():
    import gc

    import lightning  # noqa: F401
    import pandas  # noqa: F401
    from transformers import LlamaForCausalLM, ResNetModel, Trainer, pipeline  # noqa: F401

    # Each case collects garbage several times. That now skips the libraries' million objects, and
    # still covers everything that a case creates.
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module")
def shared_kernel(driver_libraries):
    for name in ("torch", "transformers", "accelerate", "lightning"):
        if importlib.util.find_spec(name) is None:
            pytest.skip(f"needs {name}")
    with kernel_in_new_folder(
        lambda at: (
            simulated.Simulation(driver_libraries, at).configure(**KEEP_FREED_MEMORY).environment
        )
    ) as kernel:
        kernel.run(import_the_libraries)
        kernel.run("from tests.support import host_card; host_card.plug_in()")
        yield kernel


def phases_in(finding):
    return set(re.findall("forward|backward|optimizer", finding.summary))


class TestOnTheHost(TrainingCases, WholeCardCases, KeepingCases, LibraryCases):
    @pytest.fixture
    def notebook(self, shared_kernel):
        notebook = Notebook(shared_kernel)
        notebook.clear()
        return notebook

    @pytest.fixture
    def neighbour(self, notebook):
        def take(share):
            notebook.run("from tests.support import host_card")
            notebook.run(f"host_card.CARD.neighbour = int({share} * CARD)")
            return lambda _finding: take(0)

        yield take
        take(0)

    @pytest.mark.parametrize("count", [1, 3])
    def test_a_leak_in_a_task_group(self, notebook, count):
        notebook.run(
            "import asyncio; model = mlp()\n"
            "async def work():\n"
            "    kept = []\n"
            "    while True: kept.append(model(inputs(0.04)).mean()); await asyncio.sleep(0)\n"
            "async def main(count):\n"
            "    async with asyncio.TaskGroup() as tasks:\n"
            "        for _ in range(count): tasks.create_task(work())"
        )
        (note,) = notebook.kernel.attempt(f"await main({count})").shown("text/plain")
        assert re.search(r"`kept`.*work\(\).*\[oom-leak", note)
        notebook.run("%gpu free")
        assert notebook.value("torch.cuda.memory_allocated() / CARD") < 0.05

    def test_an_odd_name_elsewhere_leaves_the_fix_whole(self, notebook):
        notebook.run("heads = torch.nn.ModuleDict({'global': torch.nn.Identity()}); model = mlp()")
        notebook.run("heads['global'].cache = block(0.001)")
        notebook.run("for name in 'lr 0.1', 'in': globals()[name] = block(0.001)")
        assert "getattr(heads, 'global').cache" in notebook.value("list(dx.holders().path)")
        cell = "for _ in range(40): kept.append(model(inputs(0.04)).mean(){})"
        notebook.run("kept = []")
        notebook.follow(notebook.fail(cell.format("")).fix)
        assert notebook.value("any(loss.requires_grad for loss in kept)") is False
        notebook.run(cell.format(".item()"))

    @pytest.mark.parametrize("name", ["bert-base", "loss_0.1", "gpt.small", "loss_\u00b5"])
    def test_a_variable_made_through_globals_is_detached_with_the_rest(self, notebook, name):
        notebook.run(f"model = mlp(); globals()[{name!r}] = model(inputs(0.05)).mean()")
        notebook.run(cell := "out = model(inputs(0.6)).mean()")
        notebook.follow(notebook.fail(cell).fix)
        assert notebook.value(f"globals()[{name!r}].requires_grad") is False
        notebook.run(cell)

    @pytest.mark.parametrize(
        ("name", "holder", "step"),
        [("bert-base", "[]", ""), ("gpt.small", "[]", ""), ("is", "{mlp: []}", "[mlp]")],
    )
    def test_a_list_made_through_globals_is_freed(self, notebook, name, holder, step):
        kept = f"globals()[{name!r}]{step}"
        notebook.run(f"model = mlp(); globals()[{name!r}] = {holder}")
        cell = f"for _ in range(40): {kept}.append(model(inputs(0.04)).mean())"
        notebook.follow(notebook.fail(cell).fix)
        assert notebook.value("torch.cuda.memory_allocated() / CARD") < 0.05
        assert notebook.value(f"len({kept})") > 0

    def test_results_that_the_cell_reaches_through_globals_are_not_deleted(self, notebook):
        notebook.run("run = 1; outputs_1 = []")
        finding = notebook.fail(
            "for _ in range(40): globals()[f'outputs_{run}'].append(block(0.04))"
        )
        assert (finding.code, "`outputs_1`" in finding.summary) == ("oom-leak", True)
        notebook.follow(finding.fix)
        assert notebook.value("len(outputs_1)") > 0

    @pytest.mark.parametrize(
        ("keep", "opt"),
        [
            ("globals()['gpt.opt'] = {}", "globals()['gpt.opt']"),
            ("opts = {{heavy: {}}}", "opts[heavy]"),
            ("runs = {{'a': (model, {})}}", "runs['a'][1]"),
        ],
    )
    def test_an_optimizer_without_a_plain_name(self, notebook, keep, opt):
        notebook.run("model = heavy(0.22)")
        notebook.run(keep.format("torch.optim.AdamW(model.parameters(), foreach=True)"))
        cell = f"model(torch.randn(1, 8 * WIDTH, device=DEVICE)).sum().backward(); {opt}.step()"
        fix = notebook.fail(cell).fix
        notebook.follow(fix)
        notebook.choose(fix, "for group")
        notebook.run(f"for _ in range(2): {opt}.zero_grad(); {cell}")

    def test_a_lambda_around_the_optimizer_s_step_is_not_its_closure(self, notebook):
        notebook.run("model = heavy(0.22); x = torch.randn(1, 8 * WIDTH, device=DEVICE)")
        notebook.run("opt = torch.optim.AdamW(model.parameters(), 1e-5, foreach=True)")
        notebook.run("def train(): opt.zero_grad(); model(x).sum().backward(); opt.step()")
        finding = notebook.fail("objective = lambda: train(); objective()")
        assert phases_in(finding) == {"optimizer"}
        notebook.follow(finding.fix)
        notebook.choose(finding.fix, "for group")
        assert notebook.value("learns(lambda: model(x).sum(), objective)")

    def test_a_lambda_that_the_optimizer_calls_is_its_closure(self, notebook):
        notebook.run("model = mlp(); opt = torch.optim.SGD(model.parameters())")
        assert phases_in(notebook.fail("opt.step(lambda: block(2))")) == {"forward"}

    def test_one_prompt_with_too_many_sequences(self, notebook):
        notebook.run("model = llama(vocabulary=256, inner=256, kv_heads=32)")
        notebook.run("n = int(CARD / (2 * 4 * model.config.hidden_size * 4 * SCALE * 20))")
        cell = (
            "out = model.generate(tokens(1, 4), do_sample=True, num_return_sequences={},"
            " min_new_tokens=40, max_new_tokens=40, pad_token_id=0)"
        )
        finding = notebook.fail(cell.format("n"))
        notebook.follow(finding.fix)
        most = re.search(r"num_return_sequences\D{1,20}(\d+)", prose(finding.fix))[1]
        notebook.run(cell.format(most))
        assert notebook.value("list(out.shape)") == [int(most), 44]

    def test_an_earlier_model_made_through_globals_can_be_deleted(self, notebook):
        notebook.run("model = mlp(); globals()['bert-base'] = heavy(0.6)")
        fix = notebook.fail(cell := "model(inputs(0.6)).mean().backward()").fix
        notebook.follow(fix)
        notebook.choose(fix, "del globals()['bert-base']")
        notebook.run(cell)

    def test_a_failure_under_a_trainer_is_saved(self, lab, tmp_path):
        lab.run("model = deep_llama(0.3); trainer = hf_trainer(model, rows(8, 8))")
        fix = lab.fail("trainer.train()").fix
        lab.run(f"saved = dx.snapshot().save({str(tmp_path / 's.json')!r})")
        assert fix in lab.value("[finding.fix for finding in dx.doctor(dx.load(saved))]")
