"""A branch that is not taken does not run, although it reads what the function overwrites."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from rewrite_support import assert_close, fused_function, scans_in, stock_function
from theano.ifelse import ifelse

LINKERS = ["cvm", "vm"]


def compiled(inputs, outputs, linker, optimizer="fast_run", **options):
    with theano.change_flags(cxx=""):
        mode = theano.Mode(theano.gof.vm.VM_Linker(use_cloop=linker == "cvm", c_thunks=False), optimizer)
        return theano.function(inputs, outputs, mode=mode, on_unused_input="ignore", **options)


@pytest.mark.parametrize("linker", LINKERS)
def test_an_update_in_place_runs_no_other_branch(linker):
    w, i = theano.shared(np.arange(3.0)), T.lscalar()
    function = compiled([i], ifelse(i < 3, w[i] * 2, w.sum()), linker, updates=[(w, w + 1)])
    assert any(getattr(node.op, "destroy_map", None) for node in function.maker.fgraph.apply_nodes)
    assert [function(i) for i in (1, 7, 2)] == [2, 6, 8]


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("seed", range(6))
def test_random_branches_read_values_before_they_are_overwritten(linker, seed):
    def results(optimizer):
        rng, tests = np.random.default_rng(seed), T.lscalars("a", "b")
        weights = [theano.shared(rng.normal(size=3)) for _ in range(2)]
        values = list(weights)
        for _ in range(14):
            x, y = (values[i] for i in rng.integers(len(values), size=2))
            forms = [T.sin(x) + y, T.inc_subtensor(x[1:], y[:-1]), *(ifelse(test, x, y) for test in tests)]
            values.append(forms[rng.integers(4)])
        updates = [(w, w + x) for w, x in zip(weights, values[-4:-2], strict=True)]
        function = compiled(tests, values[-2:], linker, optimizer, updates=updates)
        return [function(a, b) for a in (0, 1) for b in (0, 1)]

    np.testing.assert_allclose(results("fast_run"), results(None), rtol=1e-12)


@pytest.mark.slow
def test_training_takes_one_of_the_cells_that_a_guard_picks():
    def losses(compile):
        W, x, y = theano.shared(np.eye(3) / 2), T.dtensor3(), T.lmatrix()

        def step(x, y, h):
            h = T.tanh(x + h.dot(W))
            return h, h[T.arange(y.shape[0]), y]

        loss = theano.scan(step, [x, y], [x[0], None])[0][1].sum()
        function = compile([x, y], [loss], updates=[(W, W - T.grad(loss, W) / 10)])
        return function, [function(np.ones((5, 4, 3)), np.ones((5, n), int))[0] for n in (4, 2, 4)]

    function, found = losses(fused_function)
    assert not scans_in(function)
    assert_close(found, losses(stock_function)[1], "float64")
