"""Softmax and cross-entropy, in the forms that users write."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import LAYOUTS, Pair, assert_same, ours, random, slow
from theano.tensor.nnet import categorical_crossentropy, logsoftmax, softmax

FORMS = {
    "labels": (lambda x, y, hot: categorical_crossentropy(softmax(x), y), "NativeCrossentropyDx"),
    "indexed": (lambda x, y, hot: -T.log(softmax(x))[T.arange(y.shape[0]), y], "NativeCrossentropyDx"),
    "flattened": (
        lambda x, y, hot: -T.log(softmax(x).flatten()[T.arange(y.shape[0]) * x.shape[1] + y]),
        "PickedSoftmaxGrad",
    ),
    "squared": (lambda x, y, hot: T.sqr(softmax(x) - hot).sum(1), "NativeSoftmaxGrad"),
    "one-hot": (lambda x, y, hot: categorical_crossentropy(softmax(x), hot), "NativeLogSoftmax"),
    "log": (lambda x, y, hot: -(logsoftmax(x) * hot).sum(1), "NativeLogSoftmax"),
}


@pytest.mark.parametrize("form", ["labels", "flattened", *slow("indexed", "squared", "one-hot", "log")])
def test_a_masked_loss_and_its_gradients(dtype, form):
    x, hot, b, mask, y = *T.matrices("xh"), *T.vectors("bm"), T.ivector()
    losses = FORMS[form][0](x + b, y, hot)
    pair = Pair([x, b, y, hot, mask], [losses, *T.grad((losses * mask).sum(), [x, b])])
    assert FORMS[form][1] in pair.ops
    for rows, width in [(1, 1), (3, 2), (37, 2), (21, 3), (19, 7), (5, 16), (4, 17), (2, 1001), (60, 3000)]:
        labels = np.arange(rows, dtype="int32") * 7 % width
        one_hot = (labels[:, None] == np.arange(width)).astype(dtype)
        values = 3 * random(rows, width), random(width), labels, one_hot, random(rows)
        pair.check(*values, slack=5, layouts=LAYOUTS[: 1 if rows > 50 else None])
    pair.check_pickled(*values)


def test_any_places_of_a_flattened_softmax(dtype):
    x, places = T.matrix(), T.ivector()
    pair = Pair([x, places], [T.grad(T.log(softmax(x).flatten()[places]).sum(), x)])
    assert "PickedSoftmaxGrad" in pair.ops
    for chosen in ([], [0, 1, 1, -1, 56]):
        pair.check(random(3, 19), np.array(chosen, "int32"), slack=5)
    pair.check(1000 * random(3, 19), np.array([1], "int32"))  # whose odds are 0
    with pytest.raises(IndexError):
        pair.function(random(3, 19), [57])


def test_extreme_logits(dtype):
    x = T.matrix()
    function = theano.function([x], [softmax(x), logsoftmax(x + 1)])
    tiny = -95 if dtype == "float32" else -720
    rows = [[0, tiny], [1e4, -1e4], [0, -np.inf], [-np.inf, -np.inf], [np.inf, 0], [0, np.nan], [np.nan, 0]]
    for width in (2, 40):
        logits = np.pad(np.array(rows * 2, dtype), ((0, 0), (width - 2, 0)), constant_values=-np.inf)
        odds, logs = (result[len(rows) :] for result in function(logits))
        np.testing.assert_allclose(odds[:3, -2:], [[1, np.exp(tiny)], [1, 0], [1, 0]], rtol=1e-3)
        np.testing.assert_array_equal(logs[:3, -2:], [[0, tiny], [0, -2e4], [0, -np.inf]])
        assert np.isnan(odds[3:]).all() and np.isnan(logs[3:]).all()


@pytest.mark.parametrize("labels", ["int8", "uint16", "int64"])
def test_the_best_label_is_the_first_of_the_largest(dtype, labels):
    x, b, y = T.matrix(), T.vector(), T.vector(dtype=labels)
    pair = Pair([x, b, y], T.nnet.crossentropy_softmax_argmax_1hot_with_bias(x, b, y))
    assert pair.ops == ["NativeCrossentropy"]
    for rows, width in [(0, 3), (50, 3), (50, 100)]:
        pair.check(random(rows, width).round() - 5, random(width).round(), np.ones(rows, labels), slack=5)


def test_a_readout_holds_one_array_of_logits():
    h, w, b, y = *T.fmatrices("hw"), T.fvector(), T.lvector()
    loss = categorical_crossentropy(softmax(h.dot(w) + b), y).mean()
    function = theano.function([h, w, b, y], [loss, *T.grad(loss, [h, w, b])])
    nodes = [node for node in function.maker.fgraph.apply_nodes if "Crossentropy" in str(node.op)]
    assert len(nodes) == 2 and all(node.op.destroy_map for node in nodes)


@pytest.mark.slow
def test_bad_labels_and_sizes_give_the_errors_of_theanos_c_code(theanos_c_code):
    x, b, y = T.dmatrix(), T.dvector(), T.lvector()
    function = theano.function([x, b, y], [categorical_crossentropy(softmax(2 * x + b), y)])
    assert "NativeCrossentropy" in ours(function)
    for labels in ([3], [-1]):
        with pytest.raises(ValueError, match="y_i value out of bounds"):
            function([[1, 2, 3]], [0, 0, 0], labels)
    with pytest.raises(ValueError, match="number of rows in x"):
        function([[1, 2, 3]], [0, 0, 0], [0, 0])
    with pytest.raises(ValueError, match="number of columns in x"):
        function([[1, 2, 3]], [0, 0], [0])
    assert_same(function([[1, 1]], [0, 0], [1]), [np.log([2.0])])
