"""The functions, layers and Ops take any order of gates, any dtype of flags, and derivatives of any order.

The cells run in NumPy here; test_functions.py compares that with their C++.
"""

import itertools

import numpy as np
import pytest
import theano
import theano.tensor as T
from api_support import Subject, assert_close, like, randoms
from outside_support import slow

import mklrnn

PYTHON = theano.Mode("py", None)


def evaluate(outputs):
    return theano.function([], outputs, mode=PYTHON)()


@pytest.mark.parametrize("kind, gates", [("gru", "rzn"), ("lstm", "ifgo")])
def test_every_order_of_the_gates(kind, gates):
    arrays, function = Subject(kind).arrays(steps=2), getattr(mklrnn, kind)
    expected = evaluate(list(function(**arrays)))
    for order in itertools.permutations(gates):
        columns = np.concatenate([6 * gates.index(gate) + np.arange(6) for gate in order])
        moved = {name: arrays[name][..., columns] for name in ("wx", "wh", "b")}
        assert_close(evaluate(list(function(**arrays | moved, gate_order="".join(order)))), expected)


@pytest.mark.parametrize("option", ["mask", "resets"])
@pytest.mark.parametrize(
    "true",
    [np.uint8(255), np.int8(-1), np.int16(256), np.int64(2**32), np.uint64(2**63), np.float16(0.5), 1e-300],
)
def test_flags_of_any_dtype_count_where_they_are_not_zero(option, true):
    arrays, flags = Subject("gru").arrays("float32"), np.eye(5, 4) == 0
    results = evaluate([mklrnn.gru(**arrays, **{option: x}).h for x in (flags * true, flags, ~flags)])
    assert (results[0] == results[1]).all() and (results[0] != results[2]).any()


def layer(**arrays):
    with theano.change_flags(floatX="float64"):
        return [mklrnn.layers.LSTM(1, 2, num_layers=2, seed=0)(arrays["x"])[0]]


@pytest.mark.parametrize("name", ["simple_rnn", *slow("gru", "lstm", "GRU", "LSTM", "layer")])
def test_third_derivatives_by_grad_and_rop_match_finite_differences(name):
    arrays = Subject("lstm" if name == "layer" else name).arrays(steps=3, batch=1, inputs=1, hidden=2)
    build = layer if name == "layer" else Subject(name).build(hidden=2)
    directions, step = randoms({name: a.shape for name, a in arrays.items()}, seed=1), T.dscalar()
    moved = {
        name: like(arrays)[name].type.filter_variable(a + step * directions[name])
        for name, a in arrays.items()
    }
    second = T.grad(T.grad(sum(T.sin(x + i).sum() for i, x in enumerate(build(**moved))), step), step)
    outputs = [second, T.grad(second, step), T.Rop(second, step, T.ones_like(step))]
    function = theano.function([step], outputs, mode=PYTHON)
    slope = (function(1e-5)[0] - function(-1e-5)[0]) / 2e-5
    assert function(0)[1:] == pytest.approx([slope, slope], rel=1e-6)
