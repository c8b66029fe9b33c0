"""What docs/rewrite.md says of any border, any axes and any op. The cells run in NumPy here."""

import itertools

import numpy as np
import pytest
import scipy.sparse
import theano
import theano.sparse
import theano.tensor as T
from general_forms import Shapeless
from rewrite_support import check, op_names, with_gradients
from theano.compile.ops import as_op
from theano.tensor import nlinalg

import mklrnn

RNG = np.random.default_rng(0)


def check_map(step, *shape, gradients=True):
    x = T.TensorType("float64", [False] * (len(shape) + 1))("x")
    results, _ = theano.map(step, x)
    outputs = results if isinstance(results, list) else [results]
    outputs = with_gradients([x], outputs, []) if gradients else outputs
    check([x], [RNG.normal(size=(2, *shape))], outputs, "float64", native=False)


@pytest.mark.parametrize("border", ["valid", "full", 3, (0, 2), ((1, 0), (2, 3))], ids=str)
def test_a_convolution_with_any_border(border):
    filters = T.constant(RNG.normal(size=(4, 2, 2, 3)))
    options = {"border_mode": border, "subsample": (2, 3), "filter_dilation": (3, 1), "num_groups": 2}
    check_map(lambda x: T.nnet.conv2d(x, filters, **options), 1, 4, 5, 6)


@pytest.mark.parametrize(
    "axes", [axes for n in (1, 2, 3) for axes in itertools.combinations(range(3), n)], ids=str
)
def test_reductions_over_any_axes(axes):
    def step(x):
        flags = [(x > 1).any(axes), (x > -1).all(axes), x.argmax(axes)]
        return [
            x.sum(axes),
            x.prod(axes),
            x.max(axes),
            x.min(axes),
            x.cumsum(axes[0]),
            *(f + 1 for f in flags),
        ]

    check_map(step, 2, 3, 4, gradients=False)


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2)], ids=str)
def test_lengths_that_change_along_any_axes(axes):
    x = T.dtensor3("x")
    sums, _ = theano.map(
        lambda t: T.tanh(x[tuple(slice(t) if axis in axes else slice(None) for axis in range(3))]).sum(axes),
        T.arange(1, 4),
    )
    check([x], [RNG.normal(size=(3, 4, 5))], with_gradients([x], [sums], []), "float64", native=False)


@as_op([T.dmatrix], [T.dmatrix])
def own_op(w):
    return w[::-1] / 2


class OwnScalarOp(theano.scalar.UnaryScalarOp):
    def impl(self, x):
        return x % 0.25


CONSTANT = {
    "the user's": own_op,
    "an inverse": nlinalg.matrix_inverse,
    "two results": lambda w: nlinalg.eigh(w + w.T)[1],
    "sparse": lambda w: theano.sparse.structured_dot(theano.sparse.as_sparse(scipy.sparse.eye(3).tocsr()), w),
    "complex": lambda w: T.imag(T.complex(w, w.T) * T.complex(w, w)),
    "a scan": lambda w: theano.scan(lambda row, total: Shapeless()(row + total), w, w[0])[0],
}
ELEMENTWISE = {
    "the user's": T.Elemwise(OwnScalarOp(theano.scalar.same_out)),
    "digamma": lambda x: T.psi(2 + x * x),
    "Bessel": T.j0,
    "two inputs": lambda x: T.chi2sf(x * x, 3),
    "complex": lambda x: T.angle(T.complex(x, x + 1)),
}


def check_recurrence(step):
    x, h0, w = T.dtensor3("x"), T.dmatrix("h0"), T.dmatrix("w")
    h, _ = theano.scan(step, x, h0, w)
    values = [RNG.normal(size=shape) for shape in [(4, 2, 3), (2, 3), (3, 3)]]
    return check([x, h0, w], values, [h], "float64", fused=False, native=False)


@pytest.mark.parametrize("name", CONSTANT)
def test_a_value_that_is_the_same_at_every_step_may_use_any_op(name):
    function = check_recurrence(lambda x, h, w: T.tanh(x + h.dot(CONSTANT[name](w))))
    assert mklrnn.explain(function)[0].fused, mklrnn.explain(function)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_a_function_of_the_sequences_may_use_any_elementwise_op(name):
    function = check_recurrence(lambda x, h, w: T.tanh(ELEMENTWISE[name](x) + h.dot(w)))
    assert "Scan" not in op_names(function), mklrnn.explain(function)


@pytest.mark.parametrize("is_read", [False, True])
def test_an_input_projection_is_stored_only_if_something_else_reads_it(is_read):
    x, h0, w, u = T.dtensor3("x"), *T.dmatrices("h0", "w", "u")
    projected = x.dot(w) + u[0]
    h, _ = theano.scan(lambda xw, h: T.tanh(xw + h.dot(u)), projected, h0)
    values = [RNG.normal(size=shape) for shape in [(4, 2, 5), (2, 3), (5, 3), (3, 3)]]
    outputs = [h, projected] if is_read else [h]
    function = check([x, h0, w, u], values, outputs, "float64", native=False)
    assert any("Dot" in name or "Gemm" in name for name in op_names(function)) == is_read
