"""What OpenVINO would get wrong in a model that is written in the plainest way."""

import importlib.util

import numpy as np
import pytest
import theano
import theano.tensor as T
from export_support import check

import mklrnn

RNG = np.random.RandomState(0)


pytestmark = pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="needs OpenVINO")


def test_word_numbers_as_floats_with_the_setting_of_the_docs():
    words, table = T.fmatrix("words"), T.constant(RNG.randn(5000, 2).astype("float32"))
    y = table[words.astype("int32")].dot(np.float32([[1, 2], [3, 4]])) * T.neq(words, 0)[..., None]
    check([words], [y], [np.float32([[1001, 4097, 0]])], in_openvino=True)


@pytest.mark.parametrize("layer", [mklrnn.layers.GRU, mklrnn.layers.LSTM])
def test_the_first_call_at_each_size_of_layers_in_both_directions(layer):
    with theano.change_flags(floatX="float32"):
        x, lengths = T.ftensor3("x"), T.lvector("lengths")
        h, _ = layer(3, 7, num_layers=2, bidirectional=True)(T.tanh(x), lengths=lengths)
    calls = [(RNG.randn(n, n - 1, 3).astype("float32"), np.arange(1, n) + 1) for n in (3, 6, 11)]
    check([x, lengths], [h.mean(0)], *calls, in_openvino=True)
