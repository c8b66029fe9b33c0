"""A state that changes in a few rows a step is changed in place, forwards and backwards."""

from unittest import mock

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import slow
from rewrite_support import check, layouts_taken, with_gradients

from mklrnn.kernel import binder
from mklrnn.ops.recurrence import Recurrence

ROWS, BATCH, WIDTH, STEPS = 7, 3, 4, 11


def tree(rows, places, W):
    def step(at, rows):
        h = T.tanh(rows[at[:2]].sum(0).dot(W))
        return T.set_subtensor(rows[at[2]], h), h

    return [theano.scan(step, places, [rows[0], None])[0][1]]


def stacks(rows, places, W):
    """Each sequence has places of its own, and the last state is read."""

    def step(at, rows):
        each = T.arange(rows.shape[0])
        return T.set_subtensor(rows[each, at], T.tanh(rows[each, at - 1].dot(W) + rows[each, at]))

    return [theano.scan(step, places, rows)[0][-1]]


def cache(rows, places, W):
    """All its rows are read, so the gradient undoes the writes."""

    def step(at, keys, h):
        keys = T.set_subtensor(keys[at[0]], T.tanh(h.dot(W)))
        return keys, (T.nnet.softmax((keys * h).sum(2).T).T[:, :, None] * keys).sum(0)

    return [theano.scan(step, places, [rows.dimshuffle(1, 0, 2), rows[:, 0]])[0][1]]


def values_of_actions(rows, places, W):
    def step(at, Q):
        each = T.arange(Q.shape[0])
        odds = T.nnet.softmax(W[0, 0] * Q[each, at])
        return T.inc_subtensor(Q[each, at, at % 2], W[1, 1] * (1 - Q[each, at, at % 2])), odds

    return [theano.scan(step, places, [rows, None])[0][1]]


def written_twice(rows, places, W):
    """With places that repeat, and a read between the writes."""

    def step(at, rows):
        rows = T.inc_subtensor(rows[at], T.sin(rows[at[::-1]]))
        h = T.tanh(rows[at[0] - 1].dot(W))
        return T.set_subtensor(rows[at[1]], h), (rows * h).sum(0)

    return [theano.scan(step, places, [rows[0], None])[0][1]]


def with_its_history(rows, places, W):
    return [
        theano.scan(lambda at, rows: T.set_subtensor(rows[at[0]], rows[at[1]].dot(W)), places, rows[0])[0]
    ]


def old_and_new_together(rows, places, W):
    def step(at, rows):
        new = T.set_subtensor(rows[at[0]], T.tanh(rows[at[1]].dot(W)))
        return new, (new * rows).sum(0)

    return [theano.scan(step, places, [rows[0], None])[0][1]]


def run(model, dtype, steps=STEPS):
    """The function, and for each of its cells how many states it changes in place."""
    inputs, rng = [T.tensor3("rows"), T.lmatrix("places"), T.matrix("W")], np.random.default_rng(0)
    rows, W = (rng.normal(size=shape).astype(dtype) / 2 for shape in [(BATCH, ROWS, WIDTH), (WIDTH, WIDTH)])
    values = [rows, rng.integers(1 - ROWS, ROWS, size=(steps, BATCH)), W]
    given = rows.copy()
    with mock.patch.object(binder, "make_plan", wraps=binder.make_plan) as make_plan:
        function = check(inputs, values, with_gradients(inputs, model(*inputs), []), dtype)
    assert np.array_equal(rows, given)
    return function, [len(call.args[0].in_place) for call in make_plan.mock_calls]


@pytest.mark.parametrize("model", [tree, cache, *slow(stacks, values_of_actions, written_twice)])
def test_no_history_of_the_state_is_kept(model, dtype):
    function, (forwards, backwards) = run(model, dtype)
    assert forwards == 1 and backwards >= 1
    cells = [node.op.layout.cell for node in function.maker.fgraph.apply_nodes if type(node.op) is Recurrence]
    forward = next(cell for cell in cells if not cell.reverse)
    (table,) = (s for s in forward.states if s.node.rank >= 2)
    assert not [out for out in forward.outputs if out.operand.per_token and out.values == (table.update,)]


@pytest.mark.parametrize(
    "model, dtype", [(tree, "float32"), pytest.param(written_twice, "float64", marks=pytest.mark.slow)]
)
def test_a_long_call_changes_its_state_in_place_in_runs(model, dtype):
    with theano.change_flags(floatX=dtype), layouts_taken("runs") as taken:
        _, (forwards, backwards) = run(model, dtype, steps=33)
    assert taken == ["runs"] * 2 and forwards == 1 and backwards >= 1


@pytest.mark.parametrize("by, axis", [(1, 1), (-2, 1), (-1, 0)])
def test_no_history_of_a_sliding_window_is_kept(by, axis):
    x, start, W = inputs = [T.dtensor3("x"), T.dmatrix("start"), T.dmatrix("W")]

    def step(x, window):
        old, new = (y.swapaxes(0, axis) for y in (window, T.tanh(x + window.dot(W))))
        parts = [new[:by], old[:-by]] if by > 0 else [old[-by:], new[by:]]
        return T.concatenate([y.swapaxes(0, axis) for y in parts], axis), T.sqr(window).sum(1)

    rng = np.random.default_rng(0)
    values = [rng.normal(size=shape) / 2 for shape in [(9, 3, 6), (3, 6), (6, 6)]]
    outputs = with_gradients(inputs, [theano.scan(step, x, [start, None])[0][1]], [])
    outputs += T.grad(T.sqr(outputs[-1]).sum(), inputs) if by == 1 else []
    function = check(inputs, values, outputs, "float64", native=False)
    forward = next(
        node.op.layout.cell for node in function.maker.fgraph.toposort() if type(node.op) is Recurrence
    )
    is_kept = any(
        out.operand.per_token and out.values == (forward.states[0].update,) for out in forward.outputs
    )
    assert by == 1 or not is_kept  # a second derivative reads it


@pytest.mark.parametrize("model", [with_its_history, old_and_new_together])
def test_a_version_that_is_needed_later_is_not_overwritten(model):
    assert run(model, theano.config.floatX)[1][0] == 0
