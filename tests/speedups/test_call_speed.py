"""The short way through a call gives what Theano's own does."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from theano.ifelse import ifelse

import mklrnn  # noqa: F401

X = np.arange(6.0).reshape(3, 2)


def pair(results=lambda h: [h[-1], h.sum()], scale=theano.In, **options):
    """Two equal functions, of which the first takes the short way if it can."""
    x, k, total = T.dmatrix("x"), T.dscalar("k"), theano.shared(0.0)
    h = theano.scan(lambda x, h: T.tanh(x * k + h), x, x[0] + total)[0]
    short = theano.function([x, scale(k)], results(h), updates=[(total, total + h[-1, 1] / 8)], **options)
    usual = short.copy(swap={total: theano.shared(0.0)})
    usual.unpack_single, usual.return_none = short.unpack_single, short.return_none
    usual._sharing = None
    return short, usual


def outcome(function, *arguments, **keywords):
    try:
        return repr(function(*arguments, **keywords))
    except Exception as error:
        return type(error), str(error).partition("\nApply node")[0][-60:]


def unaligned(x):
    return np.frombuffer(b"-" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


CALLS = [
    *((x, 2.0) for x in [X, X.T, X[::-1], X.tolist(), X.astype("int8"), X.astype(">f8"), np.asmatrix(X)]),
    *((x, 2.0) for x in [unaligned(X), X[0], X[None], X + 1j, "text", None, T.dmatrix(), X[:, :1]]),
    *((X, k) for k in [1, np.float32(2), np.array(3.0), X, None]),
    (X,),
    (X, 1.0, 2.0),
    (X, 0.5),
]


@pytest.mark.parametrize("results", [lambda h: [h[-1], h.sum()], lambda h: h, lambda h: [h], lambda h: None])
def test_good_and_bad_calls_end_as_theanos_do(results):
    short, usual = pair(results)
    assert short._sharing and short._arguments
    for arguments in CALLS:
        assert outcome(short, *arguments) == outcome(usual, *arguments), arguments
    assert outcome(short, X, k=3) == outcome(usual, X, k=3)


def test_a_default_takes_theanos_way():
    short, usual = pair(scale=lambda k: theano.In(k, value=0.5))
    for arguments in [(X,), (X, 2.0), (X,)]:
        assert outcome(short, *arguments) == outcome(usual, *arguments)


def test_a_call_keeps_neither_its_arguments_nor_its_results():
    short, _ = pair(lambda h: [h])
    x = X.copy()
    (first,) = short(x, 1.0)
    kept = first.copy()
    assert short.input_storage[0].storage == short.output_storage[0].storage == [None]
    short(x + 1, 2.0)
    assert np.array_equal(first, kept) and np.array_equal(x, X)


def test_a_function_that_has_been_called_is_pickled_whole():
    short, usual = pair()
    short(X, 1.0), usual(X, 1.0)
    assert outcome(pickle.loads(pickle.dumps(short)), X, 2.0) == outcome(usual, X, 2.0)


@pytest.mark.parametrize("linker", ["cvm", "vm"])
@pytest.mark.parametrize("optimizer", ["fast_run", None])
def test_a_choice_runs_one_branch_and_hands_out_no_argument(linker, optimizer):
    x, i = T.dmatrix(), T.lscalar()
    chosen = ifelse(i < 3, [x, x[i]], [-x, x[i - 3]])
    function = theano.function([x, i], chosen, theano.Mode(linker, optimizer))
    for place, sign in [(1, 1), (4, -1), (2, 1)]:
        whole, row = function(X, place)
        assert np.array_equal(whole, sign * X) and np.array_equal(row, X[place % 3])
        assert not np.shares_memory(whole, X) and not np.shares_memory(row, X)
