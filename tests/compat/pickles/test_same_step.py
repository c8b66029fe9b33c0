"""Steps are called the same only if algebra makes them so. Their values confirm each verdict."""

import numpy as np
import pytest
import theano
import theano.tensor as T

from mklrnn.compat.pickles.same_step import same_step

# Of two matrices and a column.
SAME = {
    "order of a sum": (lambda a, b, c: (a + b) + c, lambda a, b, c: b + (c + a)),
    "sign across a sum": (lambda a, b, c: (-a).sum(1) + b[0], lambda a, b, c: b[0] - a.sum(1)),
    "product of a sum": (lambda a, b, c: (a + b).dot(a), lambda a, b, c: a.dot(a) + b.dot(a)),
    "slope of abs": (lambda a, b, c: b * a / abs(a), lambda a, b, c: T.sgn(a) * b),
    "axis of one": (lambda a, b, c: a * c.sum(1, keepdims=True), lambda a, b, c: a * c),
}
DIFFERENT = {
    "sign": (lambda a, b, c: a - b, lambda a, b, c: b - a),
    "constant": (lambda a, b, c: a * 0.5, lambda a, b, c: a * 0.25),
    "function": (lambda a, b, c: T.tanh(a), lambda a, b, c: T.sin(a)),
    "comparison": (lambda a, b, c: a * (a > b), lambda a, b, c: a * (b > a)),
    "branches": (lambda a, b, c: T.switch(c > 0, a, b), lambda a, b, c: T.switch(c > 0, b, a)),
    "order of a product": (lambda a, b, c: a.dot(b), lambda a, b, c: b.dot(a)),
    "transpose": (lambda a, b, c: a.T * b, lambda a, b, c: (a * b).T),
    "index": (lambda a, b, c: a[0], lambda a, b, c: a[1]),
    "set or add": (lambda a, b, c: T.set_subtensor(a[0], b[0]), lambda a, b, c: T.inc_subtensor(a[0], b[0])),
    "sum of a broadcast": (lambda a, b, c: (a + c).sum(1), lambda a, b, c: a.sum(1) + c.sum(1)),
    "axis of three": (lambda a, b, c: a * b.sum(1, keepdims=True), lambda a, b, c: a * b),
    "clip of a sum": (lambda a, b, c: (a + b).clip(0, 1), lambda a, b, c: a.clip(0, 1) + b.clip(0, 1)),
}


@pytest.mark.parametrize("name", SAME | DIFFERENT)
def test_a_pair_of_steps(name):
    steps = (SAME | DIFFERENT)[name]
    sequences = [T.dtensor3(), T.dtensor3(), T.TensorType("float64", (False, False, True))()]
    first, second = (theano.map(step, sequences)[0].owner.op for step in steps)
    assert same_step(first, second) == (name in SAME)

    rng = np.random.RandomState(0)
    values = [rng.randn(3, 3), rng.randn(3, 3), rng.randn(3, 1)]
    results = (
        theano.function(op.inputs, op.outputs, theano.Mode("py", None), on_unused_input="ignore")(*values)
        for op in (first, second)
    )
    assert np.allclose(*results) == (name in SAME)
