"""Batch normalisation outside a scan."""

import numpy as np
import theano.tensor as T
from outside_support import Pair, channels_last, random, with_gradients
from theano.tensor.nnet import bn


def test_batch_normalisation(dtype):
    x, scale, shift = T.tensor4(), *(T.TensorType(dtype, [True, False, True, True])() for _ in range(2))
    y, mean, inverse = bn.batch_normalization_train(x, scale, shift, "spatial")
    pair = Pair([x, scale, shift], [mean, inverse, *with_gradients(y, x, scale, shift)])
    assert "Map" in pair.ops
    values = random(4, 9, 20, 21) + 3, random(1, 9, 1, 1), random(1, 9, 1, 1) + 1
    pair.check(*values, slack=100, layouts=(np.copy, channels_last))
