"""A function works alone while that is quicker, and gives the same bits either way."""

import numpy as np
import pytest
import theano
import theano.tensor as T

import mklrnn
from mklrnn.speedups.sharing import Sharing


class Machine:
    """With a clock that only its calls advance."""

    def __init__(self, alone, shared):
        self.seconds, self.now, self.is_alone, self.work = {True: alone, False: shared}, 0.0, False, 0
        self.sharing = Sharing(self.work_alone, lambda: self.now)

    def work_alone(self, is_alone):
        self.is_alone, self.work, work = is_alone, 0, self.work
        return work

    def run(self, work):
        self.now += self.seconds[self.is_alone] * (work or 1)
        self.work += work

    def mean_seconds(self, works):
        start = self.now
        for work in works:
            if self.sharing.plain_calls:
                self.sharing.plain_calls -= 1
                self.run(work)
            else:
                self.sharing.timed(self.run, work)
        assert not self.is_alone
        return (self.now - start) / sum(work or 1 for work in works)


@pytest.mark.parametrize("ratio", [0.5, 0.9, 1.1, 2])
@pytest.mark.parametrize("sizes", [[1], [1, 1.1, 2, 2.2]])
def test_the_quicker_way_is_found_and_kept(ratio, sizes):
    works = np.random.default_rng(0).choice(sizes, 20_000)
    assert Machine(1e-4 * ratio, 1e-4).mean_seconds(works) < 1.02e-4 * min(ratio, 1)


def test_the_choice_follows_the_machine():
    machine = Machine(1e-4, 2e-4)
    for shared in [2e-4, 0.6e-4, 2e-4]:
        machine.seconds[False] = shared
        machine.mean_seconds([1] * 1100)
        assert machine.mean_seconds([1] * 5000) < 1.02 * min(shared, 1e-4)


@pytest.mark.parametrize(("seconds", "work"), [(1, 1), (1e-4, 0)])
def test_a_long_call_and_one_with_nothing_to_share_get_no_trial(seconds, work):
    assert Machine(9 * seconds, seconds).mean_seconds([work] * 3000) == pytest.approx(seconds)


def test_an_error_leaves_the_thread_sharing():
    machine = Machine(1e-4, 2e-4)
    machine.mean_seconds([1] * 50)
    with pytest.raises(ZeroDivisionError):
        machine.sharing.timed(lambda: 1 / (not machine.is_alone))
    assert not machine.is_alone


@pytest.mark.parametrize("shape", [(100, 100, 12), (20, 9, 96)])
def test_both_ways_give_the_same_bits(shape, engine, monkeypatch):
    monkeypatch.setenv("MKLRNN_NUM_THREADS", "2")
    rng, x, lengths, width = np.random.default_rng(0), T.ftensor3(), T.lvector(), shape[2]
    weights = [theano.shared(rng.standard_normal((width, 4 * width), "float32") / 8) for _ in range(2)]
    cost = T.sin(mklrnn.lstm(x, *weights, lengths=lengths).h.dot(weights[0])).sum()
    function = theano.function([x, lengths], [cost, *T.grad(cost, [x, *weights])])
    arguments = rng.standard_normal(shape, "float32"), rng.integers(1, shape[0], shape[1])
    shared, work_alone = function(*arguments), function._sharing._work_alone
    work_alone(True)
    alone = function(*arguments)
    assert work_alone(False) > 0
    assert [y.tobytes() for y in alone] == [y.tobytes() for y in shared]
