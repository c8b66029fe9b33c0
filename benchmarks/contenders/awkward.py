"""Programs in which a fused scan or a routine of ours could easily cost more than stock Theano does."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import theano
import theano.tensor as T
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.scan_module import until

import mklrnn  # noqa: F401

from ..cases import Case
from . import Job
from .layer_programs import Program


def _uniform(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).random(shape, np.float32) - np.float32(0.5)


def congruential_generator(case: Case) -> Program:
    seed = T.lscalar()
    numbers, _ = theano.scan(lambda s: (s * 1103515245 + 12345) % 2**31, [], seed, n_steps=case.steps)
    return theano.function([seed], [numbers]), [np.array(1)]


def chosen_rows(case: Case) -> Program:
    table, masks = theano.shared(_uniform(case.batch, case.width)), T.bmatrix()
    h, _ = theano.scan(lambda m, h: h + table[m.nonzero()[0]].sum(0), masks, T.zeros((case.width,)))
    chosen = _uniform(case.steps, case.batch) + 0.5 < 10 / case.batch
    return theano.function([masks], [h]), [chosen.astype("int8")]


def narrower_table(case: Case) -> Program:
    table, words = theano.shared(_uniform(case.batch, case.width)), T.lvector()
    h, _ = theano.scan(lambda word, h: h + table[word], words, T.zeros((case.width,), "float64"))
    return theano.function([words], [h]), [np.arange(case.steps) * 7]


def convolution(case: Case) -> Program:
    """Of images whose side is the number of steps, with both gradients."""
    x, filters = T.tensor4(), theano.shared(_uniform(case.width, case.width, 3, 3) / case.width)
    loss = T.sqr(T.nnet.conv2d(x, filters, border_mode="half")).mean()
    images = _uniform(case.batch, case.width, case.steps, case.steps)
    return theano.function([x], T.grad(loss, [x, filters])), [images]


def early_stop(case: Case) -> Program:
    first, random = T.vector(), MRG_RandomStreams(1)

    def step(count: Any, h: Any) -> Any:
        return [count + 1, h + random.uniform((case.width,))], until(count >= 19)

    (_, h), updates = theano.scan(step, [], [np.int64(0), first], n_steps=case.steps)
    return theano.function([first], [h[-1]], updates=updates), [_uniform(case.width)]


def gibbs_chain(case: Case) -> Program:
    first, weights, random = (
        T.matrix(),
        theano.shared(_uniform(case.width, case.width) / 10),
        MRG_RandomStreams(1),
    )

    def sample(x: Any) -> Any:
        return random.binomial(x.shape, p=T.nnet.sigmoid(x), dtype="float32")

    chain, updates = theano.scan(
        lambda v: sample(sample(v.dot(weights)).dot(weights.T)), [], first, n_steps=case.steps
    )
    # A near-tie may fall either way, so only the mean is compared.
    return theano.function([first], [chain[-1].mean()], updates=updates), [_uniform(case.batch, case.width)]


def tall_product(case: Case) -> Program:
    x, y = T.matrices("x", "y")
    return theano.function([x, y], [x.T.dot(y)]), [_uniform(case.batch, case.width), _uniform(case.batch, 10)]


def long_tap(case: Case) -> Program:
    x, first = T.matrices("x", "first")
    h, _ = theano.scan(lambda x, year, day: x + (year + day) / 2, x, {"initial": first, "taps": [-365, -1]})
    function = theano.function([x, first], [h, T.grad(h.sum(), first)])
    return function, [_uniform(case.steps, case.width), _uniform(365, case.width)]


def logistic_regression(case: Case) -> Program:
    x, labels = T.matrix(), T.lvector()
    parameters = weights, bias = theano.shared(_uniform(case.width, 10)), theano.shared(_uniform(10))
    loss = T.nnet.categorical_crossentropy(T.nnet.softmax(x.dot(weights) + bias), labels).mean()
    updates = [(p, p - 0.1 * g) for p, g in zip(parameters, T.grad(loss, parameters), strict=True)]
    function = theano.function([x, labels], [loss], updates=updates)
    return function, [_uniform(case.batch, case.width), np.arange(case.batch) % 10]


def prepare(case: Case, threads: int) -> Job:
    build: Callable[[Case], Program] = globals()[case.cell.replace(" ", "_")]
    function, arguments = build(case)
    return Job(functools.partial(function, *arguments))
