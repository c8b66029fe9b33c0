"""A scan in the step of another runs as one batch, if it reads no state of that one."""

import pickle
from functools import partial

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import slow
from rewrite_support import (
    assert_close,
    check,
    fused_function,
    op_names,
    scans_in,
    stock_function,
    with_gradients,
)

import mklrnn

SENTENCES, WORDS, WIDTH = 4, 6, 3
LENGTHS = np.array([6, 1, 4, 3])


def read(words, U, first=None, **options):
    first = T.zeros_like(words[0]) if first is None else first
    return theano.scan(lambda x, h: T.tanh(x + h.dot(U)), [words], [first], **options)[0]


def last_state(words, n, U):
    return read(words.dot(U), U)[-1]


def ragged_last_state(words, n, U):
    return read(words[:n].dot(U), U)[-1]


def ragged_mean(words, n, U):
    return read(words[:n], U, words[n - 1]).mean(axis=0)


def counted_steps(words, n, U):
    return read(words, U, n_steps=n).max(axis=0)


def both_ways(words, n, U):
    forwards, backwards = read(words[:n], U), read(words[:n], U.T, go_backwards=True)[::-1]
    return read(forwards * backwards, U)[0]


def own_context(words, n, U):
    def step(x, h):
        weights = T.nnet.softmax(words[:n].dot(h))[0]
        return T.tanh(x + weights.dot(words[:n])), weights.max()

    (h, sharpness), _ = theano.scan(step, [U], [words[0], None])
    return h * sharpness[:, None]


def ragged_state(words, n, U):
    column = words[:n, 0]
    h, _ = theano.scan(lambda u, h: T.sin(h * u[0] + column[::-1]), [U], [column])
    return T.log(T.exp(h).sum(axis=1))


def taps_and_clipping(words, n, U):
    def step(x, before, last):
        return T.tanh(theano.gradient.grad_clip(x + last.dot(U), -0.2, 0.2) - before)

    return theano.scan(step, [words[:n]], [{"initial": words[:2], "taps": [-2, -1]}])[0].sum(axis=0)


def no_state(words, n, U):
    return theano.map(lambda x: T.log(T.sqr(x.dot(U))).sum(), [words[:n]])[0].sum()


def folded_axes(words, n, U):
    pairs = T.stack([words, words * U[0]], 1)[:n]
    return read(T.dot(pairs[::-1], U), U).sum(0) + T.tanh(pairs.reshape((-1, pairs.shape[2]))).sum(0)


def looked_up(words, n, U):
    rows = U[T.argmax(words, 1)[:n]]
    h = read(T.tanh(rows.dot(U) + U[1]), U, U[0], go_backwards=True)
    return h[-1] + h.mean(0)


def projected_prefix(words, n, U):
    rows = T.tile(U, (2, 1)) * T.arange(6)[:, None] / 4
    backwards = read(rows[:n][::-1].dot(U) + U[0], U, words[0])[::-1]
    return (backwards * read(rows[:n], U, words[1], go_backwards=True)).sum(0)


def projected_batch(words, n, U):
    rows = T.tile(U, (4, 1)).reshape((6, 2, U.shape[1])) * T.arange(6)[:, None, None] / 4
    return read(T.dot(rows[:n][::-1], U) + U[0], U, words[:2]).sum(0)


def clipped_before(words, n, U):
    clipped = theano.gradient.grad_clip(words, -0.1, 0.1)
    return read(clipped, U)[-1] + clipped.sum(0)


def scored_words(words, n, U):
    h = read(T.tanh(U[T.argmax(words, 1)[:n]].dot(U)), U, U[0], go_backwards=True)
    return T.tanh(h[::-1].dot(U)).dot(words[0])[0] + T.dot(words[:n, 0], h) + T.sqr(h).sum(1).max()


def attention_both_ways(words, n, U):
    x = U[T.argmax(words, 1)[:n]]
    h = T.concatenate([read(x.dot(U), U, U[0]), read(x.dot(U.T), U, U[1], go_backwards=True)[::-1]], -1)
    return T.nnet.softmax(T.tanh(h).dot(U[:2].flatten())[None, :])[0].dot(h)


def log_of_a_sum(words, n, U):
    return T.log(T.exp(read(words[:n], U)).sum(0))


def arguments():
    rng = np.random.default_rng(0)
    inputs = [T.dtensor3("text"), T.lvector("lengths"), T.dmatrix("U")]
    return inputs, [rng.normal(size=(SENTENCES, WORDS, WIDTH)), LENGTHS, rng.normal(size=(WIDTH, WIDTH))]


@pytest.mark.parametrize(
    "sentence",
    [
        *(ragged_last_state, counted_steps, own_context, looked_up, clipped_before),
        *slow(
            last_state,
            ragged_mean,
            both_ways,
            ragged_state,
            taps_and_clipping,
            no_state,
            folded_axes,
            projected_prefix,
            projected_batch,
            scored_words,
            log_of_a_sum,
        ),
    ],
)
def test_a_map_over_a_scan_is_a_batch(sentence):
    inputs, values = arguments()
    result, _ = theano.map(sentence, inputs[:2], inputs[2:])
    function = check(
        inputs, values, with_gradients(inputs, [result], []), "float64", native=sentence is both_ways
    )
    assert "inner scan included" in mklrnn.explain(function)[0].cell


def weighted_prefix(words, n, U):
    """As in RETAIN: one scan gives the weights, for a sum over what another gives."""
    x = (T.tile(U, (4, 1)).reshape((6, 2, U.shape[1])) * T.arange(6)[:, None, None] / 4)[:n]
    a, b = (read(T.dot(x[::-1], W) + W[0], W, words[:2])[::-1] for W in (U, U.T))
    weights = T.nnet.softmax(T.dot(a, U[1]).T).T
    return (weights[:, :, None] * T.tanh(T.dot(b, U) + U[2]) * x).sum(0)


def embedded(table, places):
    return table[places.flatten()].reshape((places.shape[0], places.shape[1], table.shape[1]))


def embedded_batch(words, n, U):
    x = embedded(U, T.argsort(words, 1)[:n])
    return T.sin(T.dot(read(T.dot(x, U), U, U), U[:, :1])).mean(0)


def cells_by_schedule(function, schedule):
    layouts = (node.op.layout for node in function.maker.fgraph.apply_nodes if hasattr(node.op, "layout"))
    return [layout.cell for layout in layouts if layout.cell.schedule == schedule]


@pytest.mark.parametrize(
    "sentence, scans", [(weighted_prefix, 2), (embedded_batch, 1), (attention_both_ways, 2)]
)
@pytest.mark.parametrize("native", [False, *slow(True)])
def test_scores_and_sums_of_a_history_are_taken_before_it_is_padded(sentence, scans, native):
    inputs, values = arguments()
    result, _ = theano.map(sentence, inputs[:2], inputs[2:])
    function = check(inputs, values, with_gradients(inputs, [result], []), "float64", native=native)
    packed = cells_by_schedule(function, "starts")
    assert len(packed) == 2 * scans and "Distinct" in op_names(function)
    assert all(cell.keys for cell in packed) == (sentence is not embedded_batch)
    assert not any(x.op == "tanh" for cell in cells_by_schedule(function, "dense") for x in cell.nodes)
    padded = [x for cell in cells_by_schedule(function, "dense") for x in cell.operands if x.per_token]
    assert not any(x.is_float and len(x.row_shape) > 2 for x in padded)


@pytest.mark.slow
@pytest.mark.parametrize("sentence", [weighted_prefix, embedded_batch])
def test_scores_and_sums_are_frozen_pickled_and_exported(sentence):
    export_support = pytest.importorskip("export_support")
    (text, lengths, _), (*values, weights) = arguments()
    result, _ = theano.map(sentence, [text, lengths], [theano.shared(weights)])
    frozen = pickle.loads(pickle.dumps(mklrnn.freeze(theano.function([text, lengths], [result]))))
    assert cells_by_schedule(frozen, "starts")
    assert_close(frozen(*values), stock_function([text, lengths], [result])(*values), "float64")
    export_support.check([text, lengths], [result], values)


def test_sums_and_tables_make_no_float64_that_the_user_forbids():
    with theano.change_flags(floatX="float32", warn_float64="raise"):
        words, lengths, U = inputs = [T.ltensor3(), T.lvector(), T.fmatrix()]
        y, _ = theano.map(lambda words, n: read(T.dot(embedded(U, words[:n]), U), U).sum(0), [words, lengths])
        function = fused_function(inputs, y, native=False)
    assert not scans_in(function) and "Distinct" in op_names(function)


def random_readers(rng, words, n, U):
    """Two scans over a ragged sentence, functions of their rows in either order, and scores or sums."""

    def one_of(*options):
        return options[rng.integers(len(options))]

    places = T.argsort(words, 1)[:n]
    x = one_of(words[:n], U[places[:, 0]], U[places], T.tile(U, (2, 1))[:n], T.stack([words, -words], 1)[:n])
    first = T.ones_like(x[0]) * U[0]
    known = [x, *(read(T.dot(x, W), W, first, go_backwards=one_of(False, True)) for W in (U, U.T))]
    forms = [
        lambda a, b: a[::-1],
        lambda a, b: a * b,
        lambda a, b: T.tanh(T.dot(a, U) + words[0]),
        lambda a, b: T.dot(T.concatenate([a, b], a.ndim - 1), T.concatenate([U, U.T])),
        lambda a, b: a * T.shape_padright(T.dot(b, U[1])),
        lambda a, b: a / T.exp(b).sum(-1, keepdims=True) - b.max(0),
        lambda a, b: T.switch(a > 0, T.log(abs(a)), b),
        lambda a, b: theano.gradient.grad_clip(a, -0.2, 0.2) + b,
    ]
    for _ in range(3):
        a, b = one_of(*known[1:]), one_of(*known)
        known.append(one_of(*forms)(a, b))
    ends = [lambda y: y.mean(0), lambda y: T.dot(y, U[2])[0], lambda y: T.sqr(y).sum(-1).max(0), T.sum]
    return sum(T.sin(one_of(*ends)(y)).sum() for y in known[-3:])


@pytest.mark.parametrize("seed", [*range(2), *slow(*range(2, 12))])
def test_random_readers_of_ragged_histories(seed):
    inputs, values = arguments()
    result, _ = theano.map(partial(random_readers, np.random.default_rng(seed)), inputs[:2], inputs[2:])
    check(inputs, values, with_gradients(inputs, [result], []), "float64", native=seed % 12 == 11)


def test_weights_that_are_more_than_the_steps_are_an_error():
    (text, lengths, U), values = inputs, _ = arguments()
    y, _ = theano.map(lambda words, n: T.dot(words[: n + 1, 0], read(words[:n], U)), [text, lengths])
    with pytest.raises(IndexError):
        fused_function(inputs, y, native=False)(*values)


def test_a_row_that_no_step_takes_may_be_nan():
    (text, lengths, U), (words, _, weights) = inputs, _ = arguments()
    y, _ = theano.map(lambda n: read(text[0][:n].dot(U), U, U[0]).sum(0), [lengths])
    words[0, 4:] = np.nan
    check(inputs, [words, np.array([2, 4, 1]), weights], [y, T.grad(y.sum(), U)], "float64", native=False)


def test_the_outer_scan_may_have_a_state_that_the_inner_one_does_not_read():
    (text, lengths, U), values = inputs, _ = arguments()

    def step(words, n, topic):
        return T.tanh(topic.dot(U) + ragged_last_state(words, n, U))

    topics, _ = theano.scan(step, [text, lengths], [U[0]])
    check(inputs, values, with_gradients(inputs, [topics], []), "float64", native=False)


def test_more_steps_than_a_sentence_has_are_an_error():
    (text, lengths, U), values = inputs, _ = arguments()
    function = fused_function(inputs, theano.map(counted_steps, [text, lengths], [U])[0], native=False)
    with pytest.raises(IndexError):
        function(values[0], LENGTHS + 1, values[2])


@pytest.mark.slow
def test_the_ctc_of_keras_has_no_scan_left():
    backend = pytest.importorskip("keras.backend")
    rng = np.random.default_rng(1)
    inputs = scores, labels, *lengths = [T.dtensor3("scores"), *T.lmatrices("labels", "frames", "letters")]
    loss = backend.ctc_batch_cost(labels, T.exp(scores) / T.exp(scores).sum(2, keepdims=True), *lengths)
    values = [rng.normal(size=(4, 9, 4)), np.array([[0, 1, 1, 2], [2, 0, 0, 0], [1, 1, 0, 2], [2, 0, 1, 0]])]
    values += [np.array([[9], [4], [6], [7]]), np.array([[4], [1], [2], [3]])]
    assert not scans_in(check(inputs, values, with_gradients(inputs, [loss], []), "float64"))
