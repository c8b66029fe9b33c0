"""Functions of a square matrix that take linear algebra, a branch or a call, and steps made of them."""

import numpy as np
import theano
import theano.tensor as T
from theano.ifelse import ifelse
from theano.tensor import nlinalg, slinalg


class Roll(theano.Op):
    __props__ = ("by",)

    def __init__(self, by):
        self.by = by

    def make_node(self, x):
        return theano.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.roll(inputs[0], self.by)

    def infer_shape(self, node, shapes):
        return shapes

    def grad(self, inputs, gradients):
        return [Roll(-self.by)(gradients[0])]


class Shapeless(theano.Op):
    """The identity, with no `infer_shape`. A scan with it as an output is left to Theano."""

    __props__ = ()

    def make_node(self, x):
        return theano.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0].copy()

    def grad(self, inputs, gradients):
        return gradients


class Several(theano.Op):
    """A product, a scalar and an integer that float64 cannot hold. Its gradient is not the true one."""

    __props__ = ()

    def make_node(self, a, b):
        return theano.Apply(self, [a, b], [a.type(), T.fscalar(), T.lscalar()])

    def perform(self, node, inputs, outputs):
        a, b = inputs
        results = a * b, np.float32(a.argmax()), -(2**60) + a.argmin()
        for stored, result, y in zip(outputs, results, node.outputs, strict=True):
            stored[0] = np.asarray(result, y.dtype)

    def infer_shape(self, node, shapes):
        return [shapes[0], (), ()]

    def L_op(self, inputs, outputs, gradients):
        g = T.tanh(gradients[0])
        return [g * inputs[1], g * outputs[0]]


def definite(a):
    """Its triangles differ, so that it shows which one is read."""
    return a.dot(a.T) + T.eye(a.shape[0], dtype=a.dtype) * 2 + T.tanh(a) / (2 * a.shape[0]).astype(a.dtype)


def pivoting(a):
    return definite(a)[::-1]


def several(a, w):
    product, place, long = Several()(a, w)
    return (
        product + theano.gradient.disconnected_grad(place).astype(a.dtype) / 64 + (long % 3).astype(a.dtype)
    )


def from_graph(a, w, **options):
    x, y = a.type(), w.type()
    inner = theano.OpFromGraph([x], [T.sin(x)], mode=theano.Mode("py", None))
    op = theano.OpFromGraph([x, y], [inner(x).dot(y), x * y], mode=theano.Mode("py", None), **options)
    return sum(op(a, w))


def branches(a, w):
    first, second = ifelse(a.sum() > 0, [T.exp(a), a.dot(w)], [a * w, a])
    return first + ifelse(first[0, 0] > 0.5, ifelse(a[0, -1] > 0, second, second.T.dot(first)), -second)


FORMS = {
    "cumprod": lambda a, w: T.cumprod(a, 0) + T.cumprod(a, -1) + T.cumprod(a).reshape(a.shape),
    "lower Cholesky": lambda a, w: slinalg.cholesky(definite(a)),
    "upper Cholesky": lambda a, w: slinalg.Cholesky(lower=False, on_error="nan")(definite(a)),
    "lower solve": lambda a, w: slinalg.solve_lower_triangular(definite(a), w),
    "upper solve": lambda a, w: a * slinalg.solve_upper_triangular(definite(w), a[0]),
    "solve": lambda a, w: slinalg.solve(pivoting(a), a + w) + slinalg.solve(pivoting(a), w[0]),
    "inverse": lambda a, w: nlinalg.matrix_inverse(pivoting(a)),
    "determinant": lambda a, w: a / nlinalg.det(pivoting(a)),
    "diagonal": lambda a, w: T.diag(a[0]) + T.diag(a[-1, 1:], -1),
    "ifelse": branches,
    "OpFromGraph": from_graph,
    "overridden gradient": lambda a, w: from_graph(
        a, w, grad_overrides=lambda xs, gs: [gs[0] * 2, gs[1] * xs[0]]
    ),
    "an Op": lambda a, w: Roll(1)(a),
    "several results": several,
    "an elementwise op": lambda a, w: T.gamma(2 + T.tanh(a)),
    "topk": lambda a, w: a + T.topk(a, 2, sorted=False)[:, 0] - T.topk(a, -1, 0, sorted=False).sum(0),
}


def scanned(form, dtype="float64"):
    """The inputs, and the history of a state that goes through `form`."""
    x, w = T.tensor3("x", dtype), T.matrix("w", dtype)
    h, _ = theano.scan(lambda x, h, w: T.tanh(form(x + h / 2, w)), x, T.zeros_like(x[0]), w)
    return [x, w], h


def values(rng, size=3, steps=4, dtype="float64"):
    return [(rng.randn(*shape) / size**0.5).astype(dtype) for shape in [(steps, size, size), (size, size)]]


def random_form(rng):
    """Three of the forms, of which some may be in the branches of an ifelse."""
    first, second, third = (FORMS[name] for name in rng.choice(list(FORMS), 3))
    if rng.rand() < 0.5:
        return lambda a, w: first(T.tanh(second(a, w)), T.tanh(third(a, w)))

    def form(a, w):
        shared = T.tanh(first(a, w))
        return ifelse(shared[0, 0] > a.mean(), second(shared, w), third(a, w)) + shared

    return form
