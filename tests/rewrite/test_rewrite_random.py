"""Random steps are fused, and give the finite values and gradients of stock Theano's default rewrites."""

import pytest
import random_steps
from outside_support import slow

from mklrnn.kernel.lower import runs


@pytest.mark.parametrize("seed", [*range(12), 623])
def test_random_step(seed):
    """In 623 a switch with a branch of 0 is a factor of a slope."""
    random_steps.compare(seed, native=seed < 2)


@pytest.mark.parametrize("seed", [*range(1, 5), 1504, *slow(*range(5, 26), 70, 2188, 4336)])
def test_random_step_with_loops_branches_calls_and_higher_derivatives(seed):
    """In 1504 a cell draws its first array. In 70 an output has the shape of a called scan with until.
    In 2188 the scan for other shapes is given a sum that it does not read. In 4336 a called scan
    draws for a number of steps that varies."""
    random_steps.compare(seed, native=seed % 25 == 0, kind=random_steps.GeneralModel)


@pytest.mark.parametrize("seed", [2, 3, *slow(*range(4, 16))])
def test_random_step_with_vectors_across_tokens(seed, engine):
    random_steps.compare(seed, native=True, layout="across")


@pytest.mark.parametrize("seed", [3, *slow(5, *range(7, 13), 16, 17)])
def test_random_step_in_runs_across_tokens(seed, engine):
    random_steps.compare(seed, native=True, layout="runs across")


@pytest.mark.parametrize("seed", [3, *slow(*range(7, 13))])
@pytest.mark.parametrize("unrolled", [False, *slow(True)])
def test_random_step_in_runs(seed, unrolled, monkeypatch):
    for strategy, limits in runs.LIMITS.items():
        monkeypatch.setitem(
            runs.LIMITS, strategy, limits._replace(work=(strategy.unrolled == unrolled) << 16)
        )
    random_steps.compare(seed, native=True, layout="runs")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12, 124))
def test_many_more_random_steps(seed):
    random_steps.compare(seed, native=seed % 5 == 0)
