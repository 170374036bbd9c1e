"""The search for the largest batch, on made-up steps."""

import pytest

import devexplorer as dx
from devexplorer.analysis.memory.batch_search import BatchSearch, Failed, Trial

CAPACITY = 80_000
# Each step's peak, and the share of the GPU that its allocator can really use.
STEPS = {
    "a line": (lambda n: 5000 + 90 * n, 1),
    "level while the optimizer sets the peak": (lambda n: max(20_000, 15_000 + 40 * n), 1),
    "quadratic": (lambda n: 1000 + n * n // 50, 1),
    "a workspace that appears at some sizes": (lambda n: 100 * n + 9000 * (n > 100), 1),
    "much fragmentation": (lambda n: 5000 + 9 * n, 0.6),
    "only one fits": (lambda n: 50_000 * n, 1),
    "only three fit": (lambda n: 25_000 * n, 1),
}


def search(peak, usable=1, turnover=lambda n: 400 * n):
    runs = []

    def run(batch, _times):
        runs.append(batch)
        return (
            Trial(peak(batch), turnover(batch), CAPACITY)
            if peak(batch) <= CAPACITY * usable
            else Failed()
        )

    return dx.MaxBatch(*BatchSearch(run).answer()), runs


@pytest.mark.parametrize("step", STEPS)
def test_the_answer_ran_last_and_is_close_to_the_largest(step):
    peak, usable = STEPS[step]
    answer, runs = search(peak, usable)
    largest = max(n for n in range(1, 10_000) if peak(n) <= CAPACITY * usable)
    assert largest / 1.08 <= answer.batch_size <= largest
    assert (runs[-1], answer.peak_bytes) == (answer.batch_size, peak(answer.batch_size))
    assert len(runs) <= 16


def test_the_line():
    answer, runs = search(STEPS["a line"][0])
    assert (answer.fixed_bytes, answer.bytes_per_sample, len(runs)) == (5000, 90, 6)


@pytest.mark.parametrize(
    ("peak", "turnover", "why"),
    [
        (lambda n: 2 * CAPACITY, lambda n: 0, r"step\(1\)"),
        (lambda n: 700, lambda n: 700, "700 B"),
        (lambda n: 700, lambda n: 700 * n, "700 B"),  # a loop over the samples
        (
            lambda n: 10 * min(n, 500),
            lambda n: min(n, 500),
            "dataset",
        ),  # a short data set
    ],
)
def test_it_says_why_there_is_no_answer(peak, turnover, why):
    with pytest.raises(dx.DevExplorerError, match=why):
        search(peak, turnover=turnover)
