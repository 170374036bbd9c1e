"""Real models run out of memory on a card that the host's tensors stand in for."""

import importlib.util

import pytest

from tests.support import simulated
from tests.support.kernel import kernel_in_new_folder
from tests.support.notebook import Notebook
from tests.support.training_cases import TrainingCases

pytestmark = pytest.mark.xdist_group("training")  # they share a kernel, for its imports


@pytest.fixture(scope="module")
def shared_kernel(driver_libraries):
    for name in ("torch", "transformers"):
        if importlib.util.find_spec(name) is None:
            pytest.skip(f"needs {name}")
    with kernel_in_new_folder(
        lambda at: simulated.Simulation(driver_libraries, at).environment
    ) as kernel:
        kernel.run("from tests.support import host_card; host_card.plug_in()")
        yield kernel


class TestOnTheHost(TrainingCases):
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
