"""Real models that run out of memory on a real GPU: provoked, explained and cured."""

import os

import pytest

from tests.support import simulated
from tests.support.keeping_cases import KeepingCases
from tests.support.kernel import kernel_in_new_folder
from tests.support.library_cases import LibraryCases
from tests.support.notebook import Notebook, edit
from tests.support.training_cases import TrainingCases

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def shared_kernel(real_gpu):
    """One for all the cases, since importing transformers takes longer than most of them."""
    variables = simulated.with_our_path(os.environ) | {"OMP_NUM_THREADS": "2"}
    with kernel_in_new_folder(lambda _folder: variables) as kernel:
        kernel.run("from tests.support import small_card; small_card.plug_in()")
        yield kernel


class TestOnASmallCard(TrainingCases, KeepingCases, LibraryCases):
    @pytest.fixture
    def notebook(self, shared_kernel):
        notebook = Notebook(shared_kernel)
        notebook.clear()
        return notebook

    def test_lightning_s_optimizer_step_after_its_teardown_has_moved_the_model(self, lab):
        lab.run(
            "class Heavy(Segmenter):\n"
            "    def training_step(self, x, _index): return self.net(x).sum()\n"
            "lit = Heavy(); lit.net = heavy(0.3); x = torch.randn(1, 8 * WIDTH)\n"
            "def train(): lit_trainer().fit(lit, DataLoader(x))"
        )
        finding = lab.fail("train()")
        assert (finding.code, "foreach" in finding.fix) == ("oom-model-too-large", False)
        lab.follow(finding.fix)
        lab.run(f"Heavy.configure_optimizers = lambda self: {edit(finding.fix, 'torch.optim.Ada')}")
        assert lab.value("learns(lambda: lit.to(DEVICE).net(x.to(DEVICE)).sum(), train)")
