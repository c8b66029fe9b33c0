"""Every Op that a function may hold can run in Python, for when its C code is not in the cache."""

import numpy as np
import pytest
import scipy.sparse
import theano
import theano.tensor as T
from theano import gof, sparse
from theano.tensor.nnet import corr, corr3d

import mklrnn  # noqa: F401
from mklrnn.ops.native import NodeFunction
from mklrnn.ops.recurrence import CellOp
from mklrnn.outside.native import Native

IN_PYTHON = theano.Mode("py", None)


def subclasses(kind):
    return [each for child in kind.__subclasses__() for each in (child, *subclasses(child))]


def test_every_op_of_ours_has_a_perform():
    leaves = [kind for kind in subclasses(Native) + subclasses(CellOp) if not kind.__subclasses__()]
    assert len(leaves) > 30 and not [kind for kind in leaves if kind.perform is gof.PureOp.perform]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rank", "options"),
    [
        (2, {}),
        (2, {"border_mode": "full", "filter_dilation": (2, 1)}),
        (2, {"border_mode": ((1, 2), (0, 1)), "num_groups": 2}),
        (2, {"border_mode": "half", "subsample": (2, 3)}),
        (3, {"border_mode": (1, 0, 2)}),
    ],
)
def test_a_correlation_and_its_gradients(rank, options):
    module, name = (corr, "CorrMM") if rank == 2 else (corr3d, "Corr3dMM")
    forward, to_filters, to_images = (
        getattr(module, name + x)(**options) for x in ("", "_gradWeights", "_gradInputs")
    )
    rng, array = np.random.default_rng(0), T.TensorType("float64", [False] * (rank + 2))
    x, w = (
        rng.normal(size=(2, 2, 6, 5, 4)[: rank + 2]),
        rng.normal(size=(4, 2 // forward.num_groups, 3, 2, 2)[: rank + 2]),
    )
    (y,) = NodeFunction(forward(array(), array()).owner, "py")(x, w)
    compiled = theano.function(inputs := [array(), array()], forward(*inputs))
    np.testing.assert_allclose(y, compiled(x, w), atol=1e-12)
    # Each gradient is the adjoint of the correlation.
    g = rng.normal(size=y.shape)
    for op, given, wanted in (to_filters, x, w), (to_images, w, x):
        for sizes in [wanted.shape[2:]] if "subsample" in options else [wanted.shape[2:], None]:
            other = rng.normal(size=wanted.shape)
            gradient = theano.function(inputs, op(*inputs, sizes), IN_PYTHON)(given, g)
            expected = np.vdot(compiled(*((x, other) if op is to_filters else (other, w))), g)
            np.testing.assert_allclose(np.vdot(gradient, other), expected)


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_the_sparse_ops_that_a_compiler_brings_in(form):
    s, d, v = sparse.matrix(form, dtype="float64"), T.dmatrix(), T.dvector()
    outputs = [s + d, s * d, sparse.mul_s_v(s, v), sparse.structured_add_s_v(s, v)]
    function = theano.function([s, d, v], outputs, theano.Mode("py", "fast_run"))
    assert {"AddSD_ccode", "MulSD" + form.upper()} <= {
        type(x.op).__name__ for x in function.maker.fgraph.apply_nodes
    }
    rng = np.random.default_rng(0)
    a, b, c = (
        rng.normal(size=(4, 5)) * (rng.random((4, 5)) < 0.5),
        rng.normal(size=(4, 5)),
        rng.normal(size=5),
    )
    total, *others = function(scipy.sparse.coo_matrix(a).asformat(form), b, c)
    np.testing.assert_allclose(
        [total, *(x.toarray() for x in others)], [a + b, a * b, a * c, (a + c) * (a != 0)]
    )


def test_a_sum_of_more_arrays_than_numpy_takes():
    inputs = [T.dmatrix(), *(T.drow() for _ in range(39))]
    values = [np.arange(6.0).reshape(2, 3), *np.arange(117.0).reshape(39, 1, 3)]
    np.testing.assert_array_equal(theano.function(inputs, T.add(*inputs), IN_PYTHON)(*values), sum(values))
