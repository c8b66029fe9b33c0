"""A scan that reads the state of the scan around it is a loop within that one's cell."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import slow
from random_nests import random_nest
from rewrite_support import assert_close, check, fused_function, scans_in, stock_function, with_gradients
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor.shared_randomstreams import RandomStreams

import mklrnn
from mklrnn.rewrite.replace import replacement

SENTENCES, WORDS, SEQUENCES, WIDTH = 4, 7, 2, 3
LENGTHS = np.array([7, 1, 4, 3])


def read(words, first, U, **options):
    return theano.scan(lambda x, h: T.tanh(x + h.dot(U)), [words], [first], **options)[0]


def starts_from_the_state(words, n, context, U):
    return T.tanh(read(words, context, U)[-1].dot(U.T))


def reads_the_state(words, n, context, U):
    def step(x, h, c):
        return T.tanh(x.dot(U) + h * context + U[0]), c + h.dot(U), T.sin(h).sum(1)

    (h, c, sums), _ = theano.scan(step, [words], [words[0], context, None], go_backwards=True)
    return h.mean(0) + T.tanh(c[-1] * sums[2][:, None])


def three_deep(words, n, context, U):
    def step(x, h):
        return read(T.stack([x, h, context]), h, U)[-1]

    return theano.scan(step, [words[:3]], [context])[0].sum(0)


def mixes_the_batch(words, n, context, U):
    return theano.scan(lambda x, h: T.tanh(x + h.dot(U) - h.mean(0)), [words], [context])[0][-1]


def ragged(words, n, context, U):
    return read(words[:n], context, U).mean(0) + read(words, context, U.T, n_steps=n)[-1]


def solver(words, n, context, U):
    def step(h):
        new = T.tanh(h.dot(U) / 4 + words[0] + context)
        return new, theano.scan_module.until(abs(new - h).max() < 0.01)

    h, _ = theano.scan(step, [], [context], n_steps=12)
    return h[-1] + h.mean(0) / h.shape[0]


def long_tap(words, n, context, U):
    def step(x, before, last):
        return T.tanh(theano.gradient.grad_clip(x + last.dot(U), -0.2, 0.2) - before)

    return theano.scan(step, [words], [{"initial": words[:5] * context, "taps": [-5, -1]}])[0][-2]


def no_inner_state(words, n, context, U):
    return theano.map(lambda x: T.tanh((x * context).dot(U)), [words])[0].max(0)


def looks_up(words, n, context, U):
    def step(x, h):
        return T.tanh(h + U[T.argmax(x, 1)] * U[T.argmax(h, 1)])

    return theano.scan(step, [words[:n]], [context])[0][-1]


def arguments():
    rng = np.random.default_rng(0)
    inputs = [T.dtensor4("text"), T.lvector("lengths"), T.dmatrix("first"), T.dmatrix("U")]
    shapes = (SENTENCES, WORDS, SEQUENCES, WIDTH), (SEQUENCES, WIDTH), (WIDTH, WIDTH)
    text, first, U = (rng.normal(size=shape) / 2 for shape in shapes)
    return inputs, [text, LENGTHS, first, U]


def over_sentences(sentence, inputs):
    return theano.scan(sentence, inputs[:2], inputs[2:3], inputs[3:])


def cells_of(function):
    return [node.op.layout.cell for node in function.maker.fgraph.apply_nodes if hasattr(node.op, "layout")]


FORMS = [
    starts_from_the_state,
    reads_the_state,
    three_deep,
    mixes_the_batch,
    ragged,
    solver,
    long_tap,
    no_inner_state,
    looks_up,
]


@pytest.mark.parametrize("sentence", [FORMS[0], *slow(*FORMS[1:])])
def test_an_inner_scan_on_the_outer_state(sentence):
    inputs, values = arguments()
    outputs = with_gradients(inputs, [over_sentences(sentence, inputs)[0]], [])
    function = check(inputs, values, outputs, "float64")
    ranks = {s.node.rank for cell in cells_of(function) for s in cell.states}
    assert ranks == ({2} if sentence in (mixes_the_batch, solver) else {1}), "the batch was not found"
    if sentence is looks_up:
        loops = {x.detail.loop for cell in cells_of(function) for x in cell.nodes if x.holds_loop}
        assert not any(x.op == "put" for loop in loops for x in loop.cell.nodes), "a table for each sequence"


@pytest.mark.parametrize("native", [False, *slow(True)])
def test_words_are_projected_once_for_all_sentences(native):
    (text, _, first, U), (words, _, *values) = arguments()
    places, E = T.itensor3("places"), text[0, :, 0]

    def sentence(places, context):
        x = E[places.flatten()].reshape((places.shape[0], places.shape[1], E.shape[1]))
        return read(T.dot(x, U.T) + U[0], context, U)[-1]

    inputs = [text, places, first, U]
    values = [words, np.random.default_rng(3).integers(-2, 3, (3, 4, SEQUENCES), "int32"), *values]
    outputs = with_gradients(inputs, [theano.scan(sentence, places, first)[0]], [])
    function = check(inputs, values, outputs, "float64", native=native)
    assert "lookup included" in mklrnn.explain(function)[0].cell
    recurrent = [cell for cell in cells_of(function) if cell.states]
    assert {s.node.rank for cell in recurrent for s in cell.states} == {1}, "the batch was not found"
    assert not any(x.matrices for cell in recurrent for x in cell.nodes)
    values[1][1, 1, 1] = WORDS
    with pytest.raises(IndexError):
        function(*values)


@pytest.mark.parametrize(
    "reads, native, skips",
    [
        (-1, False, True),
        (0, False, False),
        ("mask", False, False),
        pytest.param(-1, True, True, marks=pytest.mark.slow),
    ],
)
def test_an_inner_loop_ends_at_its_padding(reads, native, skips):
    (text, _, first, U), (words, _, *values) = arguments()
    mask = T.dtensor3("mask")

    def word(x, m, h):
        return m[:, None] * T.tanh(x + h.dot(U)) + (1 - m[:, None]) * h

    def sentence(words, mask, context):
        return T.sin(theano.scan(word, [words, mask], context)[0][0 if reads == 0 else -1].dot(U))

    y, _ = theano.scan(sentence, [text, mask], first)
    live = np.random.default_rng(4).choice([0, 0, 1, 0.5], (SENTENCES, WORDS, SEQUENCES))
    live[1, :, 0] = 0
    outputs = [y, *T.grad(T.sqr(y).sum(), [text, first, U, *([mask] if reads == "mask" else [])])]
    function = check([text, mask, first, U], [words, live, *values], outputs, "float64", native=native)
    schedules = {
        x.detail.loop.cell.schedule for cell in cells_of(function) for x in cell.nodes if x.holds_loop
    }
    assert schedules == {"lengths" if skips else "dense"}


def test_inner_histories_are_kept_only_while_they_are_small(monkeypatch):
    monkeypatch.setattr(replacement, "MAX_INNER_HISTORY_BYTES", 4000)
    inputs, (text, *others) = arguments()
    outputs = with_gradients(inputs, [over_sentences(starts_from_the_state, inputs)[0]], [])
    profile = theano.compile.ProfileStats(atexit_print=False)
    function, stock = (
        fused_function(inputs, outputs, linker="cvm", profile=profile),
        stock_function(inputs, outputs),
    )
    for words, loops in [(text, 1), (np.tile(text, (1, 3, 1, 1)), 2)]:
        function.profile.apply_callcount.clear()
        assert_close(function(words, *others), stock(words, *others), "float64")
        ran = [node.op for node, count in function.profile.apply_callcount.items() if count]
        (backward,) = (op.layout.cell for op in ran if hasattr(op, "layout") and op.layout.cell.reverse)
        assert len({x.detail.loop for x in backward.nodes if x.holds_loop}) == loops


@pytest.mark.parametrize("seed", [*range(2), *slow(*range(2, 20))])
def test_random_nested_scans(seed):
    inputs, values, outputs = random_nest(seed)
    check(inputs, values, with_gradients(inputs, outputs, []), "float64", native=seed % 10 == 9)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("sentence, words", [(ragged, WORDS), (starts_from_the_state, 2)])
def test_a_batch_that_threads_share(sentence, words, threads, monkeypatch):
    """With several groups of other sizes, chunks and shards, and inner steps that are not taken."""
    monkeypatch.setenv("MKLRNN_NUM_THREADS", str(threads))
    rng, (inputs, _) = np.random.default_rng(1), arguments()
    text, first, U = (rng.normal(size=shape) / 8 for shape in [(5, words, 131, 48), (131, 48), (48, 48)])
    outputs = with_gradients(inputs, [over_sentences(sentence, inputs)[0]], [])
    check(inputs, [text, np.array([7, 1, 4, 3, 6]), first, U], outputs, "float64")


@pytest.mark.slow
@pytest.mark.parametrize("weights, tolerance", [(None, 1e-5), ("int8", 0.05)])
def test_it_is_frozen_and_pickled(weights, tolerance):
    rng, text = np.random.default_rng(2), T.ftensor4("text")
    U = theano.shared(rng.normal(size=(128, 128)).astype("float32") / 16)
    y, _ = theano.scan(lambda words, h: starts_from_the_state(words, 0, h, U), text, T.zeros_like(text[0, 0]))
    value = rng.normal(size=(3, 5, 2, 128)).astype("float32")
    frozen = pickle.loads(pickle.dumps(mklrnn.freeze(theano.function([text], y), weights=weights)))
    assert not scans_in(frozen)
    np.testing.assert_allclose(frozen(value), stock_function([text], [y])(value)[0], atol=tolerance)


@pytest.mark.slow
def test_an_inner_scan_may_count_in_a_shared_variable_and_multiply_in_a_wider_dtype():
    inputs, values = arguments()

    def run(compile):
        count = theano.shared(np.int64(0))

        def word(x, h, U):
            return T.tanh(x + h.dot(U) / (1 + count)), {count: count + 1}

        def sentence(words, n, context, U):
            h, updates = theano.scan(word, [words], [context], [U])
            narrow = T.cast(h[-1], "float32").dot(T.cast(U, "float32"))
            return h[-1] + 0 * narrow, updates

        y, updates = over_sentences(sentence, inputs)
        function = compile(inputs, [y], updates=updates)
        return function, [*function(*values), count.get_value()]

    (ours, found), (_, expected) = run(fused_function), run(stock_function)
    assert not scans_in(ours), mklrnn.explain(ours)
    assert_close(found, expected, "float64")


@pytest.mark.slow
@pytest.mark.parametrize("native", [False, True])
def test_a_bad_index_or_length_within_the_inner_scan_is_an_error(native):
    inputs, values = arguments()

    def sentence(words, n, context, U):
        return theano.scan(lambda x, h: T.tanh(h + x[n - 5]), [words], [context], n_steps=n)[0][-1]

    function = fused_function(inputs, over_sentences(sentence, inputs)[0], native)
    assert not scans_in(function)
    for bad in (1, 8):
        with pytest.raises(IndexError):
            function(values[0], np.array([5, bad, 5, 5]), *values[2:])
    assert np.isfinite(function(values[0], np.array([5, 6, 4, 3]), *values[2:])).all()


def test_an_inner_sequence_that_is_too_short_is_an_error():
    inputs, values = arguments()
    y, _ = over_sentences(lambda words, n, h, U: read(words, h, U, n_steps=WORDS + 1)[-1], inputs)
    with pytest.raises(ValueError, match="shorter than its steps"):
        fused_function(inputs, y, native=False)(*values)


@pytest.mark.parametrize("stream", [MRG_RandomStreams, *slow(RandomStreams)])
def test_an_inner_scan_draws_the_numbers_of_stock(stream):
    inputs, values = arguments()

    def compiled(compile):
        random = stream(1)

        def word(x, h, U):
            h = T.tanh(x + h.dot(U)) * random.uniform(x.shape, dtype="float64")
            return h + random.normal(h.shape, dtype="float64")

        def sentence(words, n, context, U):
            h, updates = theano.scan(word, [words], [context], [U])
            return h[-1], updates

        y, updates = over_sentences(sentence, inputs)
        return compile(
            inputs, with_gradients(inputs, [y], []) if stream is MRG_RandomStreams else [y], updates=updates
        )

    stock, ours = compiled(stock_function), compiled(lambda *x, **y: fused_function(*x, native=False, **y))
    assert not scans_in(ours), mklrnn.explain(ours)
    for _ in range(2):
        assert_close(ours(*values), stock(*values), "float64")
