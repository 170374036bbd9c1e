"""Real models that run out of memory on a real GPU: provoked, explained and cured."""

import os

import pytest

from tests.support import simulated
from tests.support.keeping_cases import KeepingCases
from tests.support.kernel import kernel_in_new_folder
from tests.support.library_cases import LibraryCases
from tests.support.notebook import Notebook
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
