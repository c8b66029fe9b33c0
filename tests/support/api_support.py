"""What the tests of the Op classes, the functions and the layers share."""

import warnings

import numpy as np
import pytest
import theano
import theano.tensor as T

import mklrnn
from mklrnn.ops.recurrence import CellOp

TOLERANCE = {"float32": 1e-4, "float64": 1e-9}
GATES = {"lstm": 4, "gru": 3, "simple_rnn": 1}
STOCK = theano.Mode(linker="py", optimizer="fast_compile").excluding("mklrnn")


@pytest.fixture(autouse=True)
def only_our_ops_compile(monkeypatch):
    """Theano's own nodes run in Python, which spares a g++ run for each. Ours keep their C++."""

    def make_c_thunk(*args):
        raise NotImplementedError

    monkeypatch.setattr(theano.gof.Op, "make_c_thunk", make_c_thunk)
    warnings.filterwarnings("ignore", "`product` is deprecated", module="theano")


def assert_close(actual, expected, dtype="float64"):
    """Arrays, or lists of them, agree within the tolerance times the largest expected value."""
    if isinstance(expected, (list, tuple)):
        for one, other in zip(actual, expected, strict=True):
            assert_close(one, other, dtype)
        return
    assert np.shape(actual) == np.shape(expected)
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=TOLERANCE[dtype] * np.abs(expected).max(initial=0)
    )


def randoms(shapes, dtype="float64", seed=0):
    """Arrays by name, whose numbers are the same in both dtypes."""
    rng = np.random.RandomState(seed)
    return {name: rng.uniform(-1, 1, shape).astype("float32").astype(dtype) for name, shape in shapes.items()}


def like(arrays):
    """A variable for each array, by name."""
    return {name: T.TensorType(a.dtype.name, [False] * a.ndim)(name) for name, a in arrays.items()}


def as_list(results):
    return list(results) if isinstance(results, (list, tuple)) else [results]


def loss_of(outputs):
    """A cost that weighs every number of every output differently."""
    weights = [T.sin(T.arange(out.size, dtype=out.dtype) + i) for i, out in enumerate(outputs)]
    return sum((out.flatten() * weight).sum() for out, weight in zip(outputs, weights, strict=True))


def compile_training(build, variables, wrt=None, mode=None):
    """A function from arrays by name to the outputs of `build`, then their loss's gradients for `wrt`."""
    outputs = as_list(build(**variables))
    gradients = T.grad(loss_of(outputs), [variables[name] for name in (variables if wrt is None else wrt)])
    return theano.function(list(variables.values()), outputs + gradients, mode=mode)


def compile_reference(build, arrays):
    """`compile_training` on stock Theano, whose scan keeps some gradients in floatX."""
    with theano.change_flags(floatX="float64"):
        return compile_training(build, like(arrays), mode=STOCK)


def loops(function):
    """The time loops of a compiled function."""
    return [node for node in function.maker.fgraph.toposort() if isinstance(node.op, CellOp)]


def function_shapes(kind, steps=5, batch=4, inputs=3, hidden=6):
    gates = GATES[kind] * hidden
    shapes = {"x": (steps, batch, inputs), "wx": (inputs, gates), "wh": (hidden, gates), "b": (gates,)}
    return shapes | dict.fromkeys(("h0", "c0") if kind == "lstm" else ("h0",), (batch, hidden))


def op_shapes(name, steps=5, batch=4, inputs=3, hidden=6):
    """The arguments of an Op class, in order."""
    gates = {"LSTM": 4, "GRU": 3}.get(name, 1 if "Simple" in name else 3)
    history, state = (steps, batch, hidden), (batch, hidden)
    x, wx = {"X": (steps, batch, inputs)}, {"Wx": (gates * inputs, hidden)}
    wh, b = {"Wh": (gates * hidden, hidden)}, {"b": (gates * hidden,)}
    saved = dict.fromkeys(("h", "zt", "rt", "hcan", "hht", "grads"), history) | {"h0": state}
    return {
        "SimpleRNN": x | wx | wh | {"h0": state} | b,
        "LSTM": x | wx | wh | {"h0": state, "c0": state} | b,
        "GRU": x | wx | wh | {"h0": state} | b,
        "GRUGradInputs": wx | wh | saved,
        "GRUGradWeights": x | wh | saved,
        "GRU_Inference": {"X": (steps, inputs, batch), "Wx": (3 * hidden, inputs)}
        | wh
        | {"h0": state[::-1]}
        | b,
        "SimpleRNN_bw": x | wx | wh | {"b": state, "h0": state, "target": history},
    }[name]


class Subject:
    """An Op class or a function, behind one interface."""

    def __init__(self, name):
        self.name = name

    def __repr__(self):
        return self.name

    def arrays(self, dtype="float64", **sizes):
        arrays = randoms((function_shapes if self.name in GATES else op_shapes)(self.name, **sizes), dtype)
        return {name: abs(a) + a.dtype.type(0.1) if name == "target" else a for name, a in arrays.items()}

    def build(self, hidden=6, **options):
        """A callable from arguments by name to the list of outputs."""
        target = getattr(mklrnn, self.name)
        if self.name in GATES:
            return lambda **arguments: list(target(**arguments, **options))
        op = target() if self.name == "SimpleRNN_bw" else target(hidden, **options)
        return lambda **arguments: op(*arguments.values(), return_list=True)


FUNCTIONS = [Subject(name) for name in GATES]
OPS = [Subject(name) for name in mklrnn.__all__ if name[0].isupper()]
