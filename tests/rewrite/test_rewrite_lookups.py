"""A scan over an embedding projects each distinct row once, and gives stock scan's numbers."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from rewrite_support import assert_close, check, cost_of, fused_function, op_names, stock_function

import mklrnn
from mklrnn.ops.distinct import Distinct

WORDS, D, H, STEPS, B = 6, 3, 4, 7, 5


class Model:
    def __init__(self, dtype="float64", words=WORDS, d=D, h=H):
        self.dtype, self.text, self.mask = dtype, T.imatrix("text"), T.matrix("mask", dtype)
        rng = np.random.RandomState(0)
        shapes = {"E": (words, d), "W": (d, h), "V": (d, h), "U": (h, h), "b": (h,), "first": (h,)}
        self.params = [theano.shared(rng.uniform(-0.5, 0.5, s).astype(dtype), n) for n, s in shapes.items()]
        self.E, self.W, self.V, self.U, self.b, self.first = self.params
        self.words = words

    def scan(self, sequences, project=lambda u: u, batch=None, **options):
        def step(*args):
            return T.tanh(project(*args[:-1]) + args[-1].dot(self.U))

        h0 = T.alloc(self.first, self.text.shape[1] if batch is None else batch, self.first.shape[0])
        return theano.scan(step, sequences, h0, **options)[0]

    def projected(self, x):
        return x.dot(self.W) + self.b

    def values(self, steps=STEPS, batch=B):
        rng = np.random.RandomState(1)
        text = rng.randint(-self.words, self.words, (steps, batch)).astype("int32")
        return text, (rng.rand(steps, batch) < 0.7).astype(self.dtype)

    def training(self, h, wrt=()):
        return [h, *T.grad(cost_of([h]), [*self.params, *wrt], disconnected_inputs="ignore")]

    def check(self, outputs, native=True, **shape):
        return check([self.text, self.mask], self.values(**shape), outputs, self.dtype, native=native)


def masked(m):
    def step(x, real, h):
        return T.switch(real[:, None], T.tanh(m.projected(x) + h.dot(m.U)), h)

    return theano.scan(step, [m.E[m.text], m.mask], T.alloc(m.first, m.text.shape[1], H))[0]


def concatenated(m):
    def step(x, h):
        return T.tanh(T.concatenate([x, h], axis=1).dot(T.concatenate([m.W, m.U])))

    return theano.scan(step, m.E[m.text], T.alloc(m.first, m.text.shape[1], H))[0]


def unbatched(m):
    return theano.scan(lambda x, h: T.tanh(m.projected(x) + h.dot(m.U)), m.E[m.text[:, 0]], m.first)[0]


def folded(m, W, b):
    return (m.E[m.text.T].reshape((-1, D)).dot(W) + b).reshape((-1, STEPS, H))


def clipped(x):
    return theano.gradient.grad_clip(x, -0.05, 0.05)


LOOKUPS = {
    "projected outside": lambda m: m.scan(m.projected(m.E[m.text])),
    "projected in the step": lambda m: m.scan(m.E[m.text], m.projected),
    "looked up in the step": lambda m: m.scan(m.text, lambda word: m.projected(m.E[word])),
    "no projection": lambda m: m.scan(m.E.dot(m.W)[m.text]),
    "batch first": lambda m: m.scan(m.projected(m.E[m.text.T].dimshuffle(1, 0, 2))),
    "flattened by hand": lambda m: m.scan(
        m.E[m.text.flatten()].reshape((m.text.shape[0], m.text.shape[1], D)), m.projected
    ),
    "sliced": lambda m: m.scan(m.E[m.text][:-1], m.projected),
    "backwards": lambda m: m.scan(m.projected(m.E[m.text]), go_backwards=True),
    "fewer steps": lambda m: m.scan(m.E[m.text], m.projected, n_steps=3),
    "two products": lambda m: m.scan(m.E[m.text], lambda x: x.dot(m.W) * T.tanh(x.dot(m.V))),
    "a product of a product": lambda m: m.scan(m.E[m.text], lambda x: T.tanh(m.projected(x)).dot(m.U)),
    "the rows and a product": lambda m: m.scan(m.E[m.text], lambda x: x.dot(m.W) * x.sum(1, keepdims=True)),
    "scaled for each token": lambda m: m.scan([m.E[m.text], m.mask], lambda x, s: (x * s[:, None]).dot(m.W)),
    "clipped before the product": lambda m: m.scan(m.E[m.text], lambda x: clipped(x * x).dot(m.W)),
    "clipped after the product": lambda m: m.scan(m.E[m.text], lambda x: clipped(m.projected(x))),
    "two lookups": lambda m: m.scan([m.E[m.text], m.E[m.text[::-1]]], lambda x, y: x.dot(m.W) + y.dot(m.V)),
    "copied on the way, as in Blocks": lambda m: m.scan(m.projected(m.E[m.text].copy().copy()).copy()),
    "folded by constants, as in Keras 1": lambda m: m.scan(folded(m, m.W, m.b).dimshuffle(1, 0, 2)),
    "tokens dealt anew": lambda m: m.scan(
        m.E[m.text].reshape((m.text.shape[1], m.text.shape[0], D)), m.projected, batch=m.text.shape[0]
    ),
    "masked": masked,
    "concatenated": concatenated,
    "unbatched": unbatched,
}

NO_LOOKUPS = {
    "the columns reversed": lambda m: m.scan(m.E[m.text][:, :, ::-1], m.projected),
    "windows of words": lambda m: m.scan(
        m.E[T.repeat(m.text, 2, axis=1)].reshape((m.text.shape[0], m.text.shape[1], 2 * D)),
        lambda x: x.dot(T.concatenate([m.W, m.V])),
    ),
    "dropout": lambda m: m.scan(m.projected(m.E[m.text] * m.mask[:, :, None])),
}


def by_table(function):
    said = all("lookup included" in scan.cell for scan in mklrnn.explain(function))
    assert said == ("Distinct" in op_names(function))
    return said


@pytest.mark.parametrize("name", [*LOOKUPS, *NO_LOOKUPS])
def test_values_and_gradients(name):
    m = Model()
    function = m.check(m.training({**LOOKUPS, **NO_LOOKUPS}[name](m)), native=False)
    assert by_table(function) == (name in LOOKUPS)


@pytest.mark.parametrize("name", ["projected outside", "masked", "the rows and a product"])
def test_the_engines_agree_with_scan(name, engine, dtype):
    m = Model(dtype)
    assert by_table(m.check(m.training(LOOKUPS[name](m))))


@pytest.mark.parametrize("shape", [(30, 24), (200, 1)], ids=["rows split", "columns split"])
def test_threads_add_to_the_same_rows(shape, monkeypatch):
    monkeypatch.setenv("MKLRNN_NUM_THREADS", "3")
    m = Model(words=40, d=50, h=290)
    m.U.set_value(m.U.get_value() / 10)
    assert by_table(m.check(m.training(LOOKUPS["projected outside"](m)), steps=shape[0], batch=shape[1]))


def test_no_sequence_of_rows_is_stored():
    m = Model()
    function = m.check(m.training(LOOKUPS["projected outside"](m)))
    gathers = [n for n in function.maker.fgraph.apply_nodes if "Advanced" in type(n.op).__name__]
    assert len(gathers) == 2
    assert all(isinstance(node.inputs[-1].owner.op, Distinct) for node in gathers)


def test_a_gradient_for_the_rows_themselves_keeps_the_lookup_outside():
    m = Model()
    x = m.E[m.text]
    function = m.check(m.training(m.scan(m.projected(x)), wrt=[x]), native=False)
    assert not by_table(function)
    assert "input projection included" in mklrnn.explain(function)[0].cell


def test_projections_that_are_joined_are_included():
    m = Model()
    gates = T.concatenate([folded(m, m.W, m.b), folded(m, m.V, m.first)], axis=2).dimshuffle(1, 0, 2)
    function = m.check(m.training(m.scan(gates, lambda z: z[:, :H] * z[:, H:])), native=False)
    assert all("input projection included" in scan.cell for scan in mklrnn.explain(function))
    assert not [name for name in op_names(function) if "Dot" in name or name == "Join"]


def test_two_scans_may_share_the_rows():
    m = Model()
    x = m.E[m.text]
    h = m.scan(x, m.projected) * m.scan(x, m.projected, go_backwards=True)
    assert by_table(m.check([h], native=False))
    m.check(m.training(h), native=False)


def test_a_word_outside_the_table_and_a_wrong_width_are_errors():
    m = Model()
    function = fused_function([m.text], m.training(LOOKUPS["projected outside"](m)))
    with pytest.raises(IndexError):
        function([[0, WORDS]])
    m.E.set_value(np.ones((WORDS, D + 1)))
    with pytest.raises(ValueError, match="shapes do not fit in the scan"):
        function([[0, 1]])


def test_words_after_the_last_step_do_not_matter():
    m = Model()
    m.E.set_value(np.concatenate([m.E.get_value(), np.full((1, D), np.nan)]))
    outputs = m.training(LOOKUPS["fewer steps"](m))
    function, text = fused_function([m.text], outputs), abs(m.values()[0]) % WORDS
    text[3:] = WORDS
    assert_close(function(text), stock_function([m.text], outputs)(text), "float64")
    with pytest.raises(ValueError, match="too short for 3 steps"):
        function(text[:2])


def test_empty_text_gives_zero_gradients():
    m = Model()
    function = fused_function([m.text], m.training(LOOKUPS["projected outside"](m)))
    for shape in [(0, B), (STEPS, 0)]:
        h, *gradients = function(np.zeros(shape, "int32"))
        assert h.shape == (*shape, H)
        assert not any(gradient.any() for gradient in gradients)


def test_a_pickled_function_gives_the_same_numbers():
    m = Model()
    outputs, (text, _) = m.training(LOOKUPS["projected outside"](m)), m.values()
    function = pickle.loads(pickle.dumps(theano.function([m.text], outputs)))
    assert by_table(function)
    assert_close(function(text), stock_function([m.text], outputs)(text), "float64")


@pytest.mark.parametrize("linker", ["py", "cvm"])
def test_distinct_in_every_layout(linker):
    x = T.imatrix()
    function = theano.function([x], Distinct()(x), mode=theano.Mode(linker=linker))
    words = np.random.RandomState(0).randint(-9, 9, (8, 6)).astype("int32")
    for array in (words, words.T, words[::-2, 1:], words[:0], words[:1, :1]):
        before = array.copy()
        values, keys = function(array)
        assert values.tolist() == list(dict.fromkeys(before.flat))
        np.testing.assert_array_equal(values[keys], before)
        np.testing.assert_array_equal(array, before)
