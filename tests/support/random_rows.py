"""Random work along the rows of a scan's result. `random_rows.py FIRST STOP` tries seeds."""

import sys
from unittest import mock

import numpy as np
import theano
import theano.tensor as T
from rewrite_support import assert_close, fused_function, layouts_taken, op_names, stock_function

from mklrnn.ops.rowwise import Rowwise

LAYOUTS = "along", "across", "runs across"


def never_unfused():
    return mock.patch.object(Rowwise, "_unfused", side_effect=AssertionError("the cell refused the call"))


def log_sum_exp(x):
    return x.max(-1) + T.log(T.exp(x - x.max(-1, keepdims=True)).sum(-1))


def at_places(x, places):
    first = T.arange(x.shape[0])
    return x[first[:, None], T.arange(x.shape[1]), places] if x.ndim == 3 else x[first, places]


def last(x, index):
    return x[(slice(None),) * (x.ndim - 1) + (index,)]


def softmax(x):
    return T.nnet.softmax(x) if x.ndim == 2 else T.exp(x - T.shape_padright(log_sum_exp(x)))


# From two rows and a place for each token, and a row for them all.
NUMBERS = [
    lambda x, y, i, w: log_sum_exp(x + w),
    lambda x, y, i, w: (x * y).sum(-1),
    lambda x, y, i, w: x.mean(-1) - y.min(-1),
    lambda x, y, i, w: x.var(-1),
    lambda x, y, i, w: at_places(x, i),
    lambda x, y, i, w: at_places(x, i - x.shape[-1]),
    lambda x, y, i, w: at_places(x, y.argmax(-1)),
    lambda x, y, i, w: last(x, 0) * last(y, -1),
    lambda x, y, i, w: T.sqrt(T.sqr(last(x, slice(1, None))).sum(-1) + 1),
    lambda x, y, i, w: T.concatenate([x, y * w], x.ndim - 1).max(-1),
]
ROWS = [
    lambda x, y, i, n: T.tanh(x * T.shape_padright(n)),
    lambda x, y, i, n: x - T.shape_padright(n) * y,
    lambda x, y, i, n: x / T.shape_padright(1 + n * n),
    lambda x, y, i, n: softmax(x + T.shape_padright(n) * y),
    lambda x, y, i, n: T.inc_subtensor(at_places(x, i), n),
    lambda x, y, i, n: T.set_subtensor(at_places(x, i), n),
    lambda x, y, i, n: T.set_subtensor(last(x, 1), n),
    lambda x, y, i, n: T.switch(T.shape_padright(i > 0), x, last(y, slice(None, None, -1))),
]


def build(seed, dtype):
    """The inputs, the results, and a function from sizes to arguments."""
    rng = np.random.default_rng(seed)
    rank = 2 + seed % 2
    x, y = (T.TensorType(dtype, [False] * rank)(name) for name in "xy")
    w, i = (
        T.vector("w", dtype),
        T.TensorType(rng.choice(["int64", "int32"]).item(), [False] * (rank - 1))("i"),
    )

    def choose(items):
        return items[rng.integers(len(items))]

    rows = [theano.scan(lambda x, h: T.tanh(x + h / 2), x, T.zeros_like(x[0]))[0], y * w]
    numbers = [log_sum_exp(rows[0] * y)]
    for _ in range(rng.integers(1, 4)):
        rows.append(choose(ROWS)(rows[-1], choose(rows), i, numbers[-1]))
        numbers.append(choose(NUMBERS)(rows[-1], choose(rows), i, w) + choose(numbers))
    cost = T.sin(numbers[-1] + rows[-1].sum(-1)).mean() + T.sqr(choose(rows)).sum() / 8
    results = [cost, choose(numbers), *T.grad(cost, [x, w])]

    def arguments(steps, batch, width):
        tokens = (steps, batch) if rank == 3 else (steps * batch,)
        floats = [rng.normal(size=shape).astype(dtype) for shape in [(*tokens, width)] * 2 + [width]]
        return [*floats, rng.integers(width, size=tokens).astype(i.dtype)]

    return [x, y, w, i], results, arguments


def check_seed(seed, dtype, layout=None):
    """Without a layout, the cells run in NumPy. Returns the layouts that they took."""
    inputs, results, arguments = build(seed, dtype)
    stock = stock_function(inputs, results)
    with layouts_taken(layout) as taken, never_unfused():
        function = fused_function(inputs, results, native=bool(layout))
        assert "Rowwise" in op_names(function) and "Scan" not in op_names(function)
        for sizes in [(5, 19, 3), (1, 1, 2), (3, 40, 18)]:
            values = arguments(*sizes)
            # Some gradients cancel, and leave only noise.
            found, wanted = (
                [np.append(y, y.dtype.type(0.01)) for y in f(*values)] for f in (function, stock)
            )
            assert_close(found, wanted, dtype)
    return taken


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:3])):
        print(seed, end=" ", flush=True)
        check_seed(seed, "float64", LAYOUTS[seed % 3] if seed % 10 == 0 else None)
