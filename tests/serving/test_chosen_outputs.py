"""`freeze` and `to_onnx` keep only what the outputs need."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from export_support import assert_same, operators, runner
from rewrite_support import op_names, scans_in, theano_ops_in_python
from theano.ifelse import ifelse
from theano.sandbox.rng_mrg import MRG_RandomStreams

import mklrnn

X = np.random.default_rng(0).normal(size=(4, 2, 50)).astype("float32")


@pytest.fixture(autouse=True)
def _quickly():
    with theano.change_flags(floatX="float32"), theano_ops_in_python():
        yield


def weights(*shape):
    return theano.shared(np.random.default_rng(shape).normal(size=shape).astype("float32") / 7)


@pytest.fixture(params=[MRG_RandomStreams, T.shared_randomstreams.RandomStreams], ids=["MRG", "NumPy"])
def stream(request):
    return request.param(1)


def keeping(stream, h):
    return stream.binomial(h.shape, p=0.5, dtype="float32")


DROPOUTS = {
    "switch": lambda flag, stream, h: T.switch(flag, h * keeping(stream, h), h * 0.5),
    "scale": lambda flag, stream, h: h * T.switch(flag > 0, keeping(stream, h), 0.5),
    "ifelse": lambda flag, stream, h: ifelse(T.eq(flag, 0), h, h * keeping(stream, h)),
}


@pytest.mark.filterwarnings("ignore:MRG_RandomStreams")
@pytest.mark.parametrize("dropout", DROPOUTS.values(), ids=DROPOUTS)
def test_dropout_that_a_flag_switches_off_is_gone(dropout, stream):
    x, flag, w = T.tensor3("x"), theano.shared(np.float32(0)), weights(50, 50)
    h, updates = theano.scan(lambda x, h: T.tanh(x + dropout(flag, stream, h).dot(w)), x, x[0])
    function = theano.function([x], [dropout(flag, stream, h)], updates=updates)
    frozen, model = mklrnn.freeze(function), mklrnn.to_onnx(function)
    assert not frozen.get_shared() and not scans_in(frozen) and "RNN" in operators(model)
    assert_same(frozen(X), function(X))
    assert_same(runner(model)(X), function(X))
    flag.set_value(1)
    assert mklrnn.freeze(function).get_shared()
    with pytest.raises(NotImplementedError, match="draws random numbers"):
        mklrnn.to_onnx(function)


def test_an_output_that_is_left_out_takes_its_weights_draws_and_updates(stream):
    x, state, calls = T.tensor3("x"), weights(2, 50), theano.shared(0)

    def step(x, h):
        return (h := T.tanh(x + h)), h + stream.uniform((2, 50), dtype="float32")

    (h, noisy), updates = theano.scan(step, x, [state, None])
    updates |= {state: h[-1], calls: calls + 1}
    function = theano.function([x], [noisy.dot(weights(50, 9000)), h], updates=updates)
    frozen, model = mklrnn.freeze(function, outputs=[1]), mklrnn.to_onnx(function, outputs=[-1])
    assert frozen.get_shared() == [state] and "DrawAhead" not in op_names(frozen)
    assert max(len(pickle.dumps(frozen)), model.ByteSize()) < 500_000
    first = state.get_value()
    expected = function(X)[1]
    assert_same(runner(model)(X, first), [expected, expected[-1]])
    state.set_value(first)
    assert_same([*frozen(X), state.get_value()], [expected, expected[-1]])
    assert calls in mklrnn.freeze(function).get_shared()


def test_outputs_are_chosen_by_key_too_and_a_bad_choice_is_named():
    x = T.vector("x")
    function = theano.function([x], {"double": 2 * x, "square": x * x})
    assert mklrnn.freeze(function, outputs=["square"])([3]) == {"square": [9]}
    assert [y.name for y in mklrnn.to_onnx(function, outputs=[1, 0]).graph.output] == ["square", "double"]
    for bad, cause in [
        ([2], "has 2; fn has 2 outputs"),
        (["cube"], "keys"),
        (0, "must be a list"),
        ([], "list"),
    ]:
        with pytest.raises(ValueError, match=cause):
            mklrnn.freeze(function, outputs=bad)


def test_the_pickle_of_a_decoder_holds_no_encoder():
    context = T.tanh(T.matrix().dot(weights(9000, 50)))
    frozen = mklrnn.freeze(theano.function([context], context.dot(weights(50, 3))))
    assert len(pickle.dumps(frozen)) < 500_000


@pytest.mark.filterwarnings("ignore:MRG_RandomStreams")
def test_a_copy_with_other_weights_is_frozen_as_the_function_would_be(stream):
    x, flag, w, other = T.matrix(), theano.shared(np.float32(0)), weights(50, 3), weights(3, 50).get_value().T
    function = theano.function([x], DROPOUTS["switch"](flag, stream, x).dot(w), mode=theano.Mode("py"))
    frozen = mklrnn.freeze(function.copy(swap={w: theano.shared(other)}).copy(), weights="bfloat16")
    assert not frozen.get_shared() and "bfloat16" in mklrnn.explain(frozen).arithmetic
    np.testing.assert_allclose(frozen(X[0])[0], X[0] / 2 @ other, atol=0.01)
