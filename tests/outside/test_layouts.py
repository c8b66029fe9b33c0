"""What a function returns lies in memory as it would in stock Theano."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import STOCK, assert_same, channels_last, random
from theano.compile.ops import as_op
from theano.scan_module.scan_op import Scan
from theano.tensor.signal.pool import pool_2d

import mklrnn
from mklrnn.outside.convolutions import NativeConvolution
from mklrnn.outside.layouts import is_private


def test_convolutions_pooling_and_what_follows_them():
    x, w = T.ftensor4(), T.ftensor4()
    y = T.nnet.conv2d(x, w)
    pooled = pool_2d(y, (2, 1), ignore_border=True)
    gradient = T.grad(T.sqr(pooled).sum(), x)
    outputs = [y, T.tanh(y), y.flatten(3), y[0, 0], T.concatenate([y, y], 1), pooled, gradient]
    shapes = [((2, 5, 6, 7), (6, 5, 2, 2)), ((1, 5, 9, 2), (6, 5, 2, 2))]
    cases = [[random(*shape, dtype="float32") for shape in pair] for pair in shapes]
    for output in outputs:
        function = theano.function([x, w], output)
        for values in cases:
            assert function(*values).flags.c_contiguous, output


def test_a_convolution_that_is_frozen_in_fewer_bits():
    x, filters = T.ftensor4(), theano.shared(random(24, 8, 3, 3, dtype="float32"))
    frozen = mklrnn.freeze(theano.function([x], T.tanh(T.nnet.conv2d(x, filters))), weights="bfloat16")
    assert frozen(random(2, 8, 6, 7, dtype="float32")).flags.c_contiguous


def test_pooling_of_images_with_their_channels_last():
    x = T.ftensor4()
    y = pool_2d(x, (2, 2), ignore_border=True)
    function = theano.function([x], [y, T.Lop(y, x, y)])
    assert all(
        each.flags.c_contiguous for each in function(channels_last(random(2, 5, 6, 7, dtype="float32")))
    )


def test_a_map_is_in_fortran_order_only_if_all_its_inputs_are():
    x, y = T.ftensor3s("xy")
    function, values = theano.function([x, y], 2 * x + y), random(3, 4, 5, dtype="float32")
    fortran = np.asfortranarray(values)
    assert function(fortran, fortran).flags.f_contiguous
    for pair in [(fortran, values), (values, fortran), (channels_last(values),) * 2]:
        np.testing.assert_array_equal(result := function(*pair), 2 * values + values)
        assert result.flags.c_contiguous


@pytest.mark.parametrize("backwards", [False, True])
def test_a_fused_scan_and_its_gradients(backwards):
    x, w = T.ftensor3(), T.fmatrix()
    h, _ = theano.scan(lambda x, h: T.tanh(x + w.dot(h)), x, T.zeros_like(x[0]), go_backwards=backwards)
    outputs, values = [h, h[-1], 2 * h, *T.grad(h.sum(), [x, w])], (random(3, 5, 4), random(5, 5))
    function = theano.function([x, w], outputs, allow_input_downcast=True)
    stock = theano.function([x, w], outputs, mode=STOCK, allow_input_downcast=True)
    assert not any(isinstance(node.op, Scan) for node in function.maker.fgraph.apply_nodes)
    assert_same(results := function(*values), stock(*values), 20)
    assert all(result.flags.c_contiguous for result in results)


def test_a_view_that_the_user_asks_for_is_not_copied():
    x = T.ftensor3()
    h, _ = theano.scan(lambda x, h: T.tanh(x + h), x, T.zeros_like(x[0]))
    assert not theano.function([x], h.dimshuffle(1, 0, 2))(
        random(3, 5, 4, dtype="float32")
    ).flags.c_contiguous


def test_a_softmax_leaves_no_gaps():
    x = T.fmatrix()
    function = theano.function([x], T.nnet.softmax(x.cumsum(0)[:, :20]))
    assert function(random(3, 30, dtype="float32")).flags.c_contiguous


def test_an_op_of_the_user_gets_c_order():
    x, w = T.ftensor4(), T.ftensor4()
    is_plain = as_op([T.ftensor4], [T.bscalar])(lambda y: np.array(y.flags.c_contiguous, "int8"))
    function = theano.function([x, w], is_plain(T.tanh(T.nnet.conv2d(x, w))))
    assert function(random(2, 5, 6, 7, dtype="float32"), random(6, 5, 2, 2, dtype="float32"))


def test_channels_stay_last_within_a_training_step():
    x, first, second, readout = T.ftensor4(), T.ftensor4(), T.ftensor4(), T.fmatrix()
    hidden = T.nnet.conv2d(pool_2d(T.tanh(T.nnet.conv2d(x, first)), (2, 2), ignore_border=True), second)
    loss = T.sqr(T.tanh(hidden).flatten(2).dot(readout)).sum()
    function = theano.function([x, first, second, readout], [loss, *T.grad(loss, [first, second, readout])])
    nodes = [node for node in function.maker.fgraph.apply_nodes if isinstance(node.op, NativeConvolution)]
    assert [is_private(node) for node in nodes if "Weights" not in type(node.op).__name__] == [True] * 3
