"""The Op classes give the values and gradients of their equations, written with scan."""

import functools

import numpy as np
import pytest
import theano
import theano.tensor as T
from api_oracles import oracle
from api_support import (
    OPS,
    STOCK,
    Subject,
    assert_close,
    compile_reference,
    compile_training,
    like,
    loops,
    only_our_ops_compile,  # noqa: F401
    randoms,
)
from builds import each_dtype

import mklrnn

FORWARD = [Subject(name) for name in ("SimpleRNN", "LSTM", "GRU", "GRU_Inference")]
SIZED = [subject for subject in OPS if subject.name != "SimpleRNN_bw"]


@functools.cache
def expected(subject):
    arrays = subject.arrays()
    return compile_reference(oracle(subject.name), arrays)(**arrays)


@pytest.mark.parametrize("subject", OPS, ids=repr)
@each_dtype
def test_every_output_and_every_gradient_matches_scan(subject, engine, dtype):
    arrays = subject.arrays(dtype)
    assert_close(compile_training(subject.build(), like(arrays))(**arrays), expected(subject), dtype)


@pytest.mark.parametrize("subject", OPS, ids=repr)
def test_gradients_match_finite_differences(subject, engine):
    arrays = subject.arrays(steps=3, batch=2, inputs=2, hidden=3)

    def outputs(*variables):
        results = subject.build(hidden=3)(**dict(zip(arrays, variables, strict=True)))
        return T.concatenate([result.flatten() for result in results])

    theano.gradient.verify_grad(outputs, list(arrays.values()), n_tests=1, rng=np.random.RandomState(0))


@pytest.mark.parametrize("subject", FORWARD, ids=repr)
def test_without_return_sequences_and_bias_the_states_are_those_of_the_last_step(subject, engine):
    arrays = subject.arrays()
    del arrays["b"]
    states = 2 if subject.name == "LSTM" else 1

    def reference(**variables):
        return [out[-1] if i < states else out for i, out in enumerate(oracle(subject.name)(**variables))]

    results = compile_training(subject.build(return_sequences=False), like(arrays))(**arrays)
    assert_close(results, compile_reference(reference, arrays)(**arrays))


@pytest.mark.parametrize("last_only", [False, True])
@pytest.mark.parametrize("with_h0", [False, True])
@each_dtype
def test_the_gru_gradient_ops_share_one_loop_and_give_scans_gradients(last_only, with_h0, engine, dtype):
    arrays = Subject("GRU").arrays(dtype) | randoms(
        {"grads": (4, 6) if last_only else (5, 4, 6)}, dtype, seed=1
    )
    arrays["h0"] *= with_h0
    variables = like(arrays)
    X, Wx, Wh, h0, b, grads = variables.values()
    rest = [*mklrnn.GRU(6)(X, Wx, Wh, h0, b), grads, *[h0] * with_h0]
    # The rank of grads decides, whatever return_sequences says.
    dX = mklrnn.GRUGradInputs(6, return_sequences=last_only)(Wx, Wh, *rest)
    dW = mklrnn.GRUGradWeights(6, step=99, max_len=5)(X, Wh, *rest)
    function = theano.function(list(variables.values()), [dX, *dW])
    assert [node.op.layout_for(node.inputs).cell.reverse for node in loops(function)] == [False, True]

    h = oracle("GRU")(X, Wx, Wh, h0, b)[0]
    gradients = T.grad(((h[-1] if last_only else h) * grads).sum(), [X, Wx, Wh])
    reference = theano.function(list(variables.values()), gradients, mode=STOCK)
    assert_close(function(**arrays), reference(**arrays), dtype)


def test_simple_rnn_bw_is_the_gradient_of_the_cross_entropy(engine):
    arrays = Subject("SimpleRNN_bw").arrays()
    variables = like(arrays)
    X, Wx, Wh, b, h0, target = variables.values()
    loss = -(oracle("SimpleRNN")(X, Wx, Wh, h0, b)[0] * T.log(target)).sum()
    reference = theano.function(list(variables.values()), T.grad(loss, X), mode=STOCK)
    assert_close(mklrnn.SimpleRNN_bw()(*arrays.values()).eval(), reference(**arrays))


@pytest.mark.parametrize("subject", OPS, ids=repr)
def test_arrays_may_stand_for_variables(subject):
    outputs = subject.build()(**subject.arrays())
    assert {out.owner.op.__class__.__name__ for out in outputs} == {subject.name}
    assert_close(theano.function([], outputs)(), expected(subject)[: len(outputs)])


@pytest.mark.parametrize("subject", SIZED, ids=repr)
def test_hints_need_not_match_but_hid_and_max_len_are_checked(subject, engine):
    arrays = subject.arrays()

    def run(**options):
        return theano.function([], subject.build(**options)(**arrays))()

    for limit in (None, 0, 5):
        results = run(step=2, dim=77, max_len=limit)
        assert_close(results, expected(subject)[: len(results)])
    with pytest.raises(RuntimeError, match="got 5 steps, but its max_len is 4"):
        run(max_len=4)
    with pytest.raises(ValueError, match="W[xh] has 6 columns; .* with hid=7 needs 7"):
        run(hidden=7)


def test_max_len_holds_when_only_a_gradient_is_computed():
    arrays = Subject("LSTM").arrays()
    variables = like(arrays)
    h, _ = mklrnn.LSTM(6, max_len=4)(*variables.values())
    with pytest.raises(RuntimeError, match="max_len is 4"):
        theano.function(list(variables.values()), T.grad(h.sum(), variables["Wh"]))(**arrays)


@pytest.mark.parametrize("subject", OPS, ids=repr)
def test_too_few_arguments_are_refused(subject):
    with pytest.raises(TypeError, match="got 2 arguments.*Wh"):
        subject.build()(first=T.dtensor3(), second=T.dmatrix())


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"hid": 0}, ValueError, "hid is 0; it must be at least 1"),
        ({"hid": 2.5}, TypeError, "hid is 2.5; it must be an integer"),
        ({"hid": 2, "max_len": -1}, ValueError, "max_len is -1"),
        ({"hid": 2, "return_sequences": "no"}, TypeError, "return_sequences is 'no'"),
    ],
)
def test_a_bad_constructor_argument_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        mklrnn.GRU(**options)


def test_return_sequences_is_on_except_in_the_gradient_ops():
    off = {s.name for s in SIZED if not getattr(mklrnn, s.name)(2).return_sequences}
    assert off == {"GRUGradInputs", "GRUGradWeights"}


def test_ops_are_equal_only_if_class_and_arguments_are():
    ops = [mklrnn.GRU(2), mklrnn.GRU(3), mklrnn.GRU(2, return_sequences=False), mklrnn.GRU(2, max_len=9)]
    ops += [mklrnn.SimpleRNN(2), mklrnn.GRU_Inference(2), mklrnn.SimpleRNN_bw()]
    assert len(set(ops)) == len(ops)
    assert {mklrnn.GRU(np.int64(2)), mklrnn.SimpleRNN_bw()} <= set(ops)


def test_a_subclass_with_more_props_runs():
    class Tagged(mklrnn.SimpleRNN):
        __props__ = (*mklrnn.SimpleRNN.__props__, "tag")

        def __init__(self, hid, tag):
            super().__init__(hid)
            self.tag = tag

    arrays = Subject("SimpleRNN").arrays().values()
    assert Tagged(6, "a") == Tagged(6, "a") != Tagged(6, "b")
    assert_close(Tagged(6, "a")(*arrays).eval(), mklrnn.SimpleRNN(6)(*arrays).eval())
