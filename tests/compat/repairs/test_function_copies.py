"""A copy of a function gives the numbers of the function."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from rewrite_support import theano_ops_in_python
from theano.tensor import inplace


@pytest.mark.parametrize("order", [1, -1])
def test_a_copy_overwrites_a_value_only_after_it_has_been_read(order):
    x, values = T.dvector(), np.array([0.5, 2.0])
    y = T.exp(x)
    outputs, mode = [T.sin(y), inplace.neg_inplace(y)][::order], theano.Mode("vm", None)
    with theano_ops_in_python():
        copy = theano.function([x], outputs, mode=mode, accept_inplace=True).copy()
    np.testing.assert_allclose(copy(values), [np.sin(np.exp(values)), -np.exp(values)][::order])
