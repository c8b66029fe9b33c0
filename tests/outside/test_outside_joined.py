"""Gate matrices that a library joins on every call."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import STOCK, assert_same, random


def _layer(kind, width):
    import lasagne

    np.random.seed(0)
    x = T.tensor3()
    source = lasagne.layers.InputLayer((None, None, 7), x)
    layer = getattr(lasagne.layers, kind)(source, width, hid_init=lasagne.init.Normal())
    return x, lasagne.layers.get_output(layer), layer


def _joined_matrices(function):
    return [
        n for n in function.maker.fgraph.apply_nodes if isinstance(n.op, T.Join) and n.outputs[0].ndim == 2
    ]


@pytest.mark.parametrize("kind", ["LSTMLayer", pytest.param("GRULayer", marks=pytest.mark.slow)])
def test_inference_reads_the_blocks_where_they_lie(kind):
    x, h, layer = _layer(kind, 128)
    function, stock = theano.function([x], [h]), theano.function([x], [h], mode=STOCK)
    assert _joined_matrices(stock) and not _joined_matrices(function)
    block = layer.get_params()[1]
    for shape in [(1, 1, 7), (5, 4, 7)]:
        assert_same(function(random(*shape)), stock(random(*shape)), 20)
        block.get_value(borrow=True)[...] *= -2
    block.set_value(block.get_value()[:, 1:])
    with pytest.raises(ValueError, match="shapes do not fit"):
        function(random(1, 1, 7))


@pytest.mark.slow
def test_narrow_blocks_and_training_keep_the_join():
    mode = theano.Mode("py", "fast_run")
    x, h, _ = _layer("LSTMLayer", 100)
    assert _joined_matrices(theano.function([x], h, mode=mode))
    x, h, layer = _layer("LSTMLayer", 128)
    assert _joined_matrices(theano.function([x], T.grad(h.sum(), layer.get_params()[1]), mode=mode))
