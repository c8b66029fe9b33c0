"""One recurrent layer as a Theano function. Each is compiled once, and serves every shape."""

import functools
from typing import Any

import numpy as np
import theano
import theano.tensor as T

import mklrnn

from ..cases import TRAINING, Case
from . import scan_cells

Program = tuple[Any, list[np.ndarray]]  # a compiled function and its arguments


def _padding(case: Case) -> list[np.ndarray]:
    """The argument, if there is one, that says which tokens are real."""
    lengths = case.lengths()
    mask = (np.arange(case.steps)[:, None] < lengths).astype(case.dtype)
    arguments = {"lengths": lengths, "starts": np.cumsum([0, *lengths]), "mask": mask, "masked scan": mask}
    return [arguments[case.program]] if case.program in arguments else []


@functools.cache
def _compile(cell: str, task: str, program: str, types: tuple[Any, ...], ranks: tuple[int, ...]) -> Any:
    x, *others = inputs = [kind() for kind in types]
    weights = [theano.shared(np.zeros((0,) * rank, x.dtype)) for rank in ranks]
    width = weights[1].shape[0]
    if program == "scan":
        h = scan_cells.unroll(cell, x, weights, width)[0]
    elif program == "masked scan":
        h = scan_cells.unroll(cell, x, weights, width, mask=others[0])[0]
    else:
        padding = {} if program == "built-in" else {program: others[0]}
        h = getattr(mklrnn, cell)(x, *weights, **padding).h
    gradients = T.grad(None, [x, *weights], known_grads={h: others[-1]}) if task == TRAINING else []
    return theano.function(inputs, [h, *gradients]), weights


def layer(case: Case) -> Program:
    """Cases that share a function share its weights, so those in use together must have one width."""
    arguments = [case.x(), *_padding(case), *([case.h_gradient()] if case.task == TRAINING else [])]
    if case.program == "starts":
        tokens = case.lengths().sum()
        arguments = [a.reshape(-1, case.width)[:tokens] if a.ndim == 3 else a for a in arguments]
    values = list(case.weights())
    if case.cell == "layer-norm lstm":
        values += [np.full(blocks * case.width, 0.5, case.dtype) for blocks in (4, 4, 4, 1, 1)]
    types = tuple(T.TensorType(a.dtype.name, [False] * a.ndim) for a in arguments)
    function, weights = _compile(case.cell, case.task, case.program, types, tuple(v.ndim for v in values))
    for weight, value in zip(weights, values, strict=True):
        weight.set_value(value, borrow=True)
    return function, arguments


def stream(case: Case) -> Program:
    """A scan whose states the caller carries from call to call."""
    x = T.tensor3(dtype=case.dtype)
    initial = [T.matrix(dtype=case.dtype) for _ in case.states()]
    states = scan_cells.unroll(case.cell, x, [theano.shared(w) for w in case.weights()], case.width, initial)
    function = theano.function([x, *initial], [state[-1] for state in states])
    return function, [case.x(), *case.states()]
