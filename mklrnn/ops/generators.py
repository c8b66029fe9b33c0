"""One of NumPy's generators as a state of a cell, for draws that cannot be made ahead."""

import pickle
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import theano.tensor as T
from theano import gof
from theano.tensor.raw_random import RandomFunction, RandomStateType, random_state_type

from ..storage import Versioned
from .recurrence import Variable

_KEY = 624  # the int32s of a state begin with so many of the Mersenne Twister's
WORDS = _KEY + 4
_PICKLED = -1  # in place of the position among those, if they hold a generator of another kind


def _vector(generator: np.random.RandomState) -> Any:
    state: Any = generator.get_state(legacy=False)
    vector = np.zeros(WORDS, "int32")
    if state["bit_generator"] != "MT19937":
        pickled = np.frombuffer(pickle.dumps(generator), "uint8")
        if pickled.size > vector[:_KEY].nbytes:
            raise TypeError(f"the state of {state['bit_generator']} is too large for a fused scan")
        vector.view("uint8")[: pickled.size], vector[_KEY] = pickled, _PICKLED
        return vector
    vector[:_KEY] = state["state"]["key"].view("int32")
    vector[_KEY:-2] = state["state"]["pos"], state["has_gauss"]
    vector[-2:].view("float64")[0] = state["gauss"]
    return vector


def _generator(vector: Any, twister: np.random.RandomState) -> Any:
    if vector[_KEY] == _PICKLED:
        return pickle.loads(vector.tobytes())
    key, (position, has_gauss) = vector[:_KEY].view("uint32").tolist(), vector[_KEY:-2].tolist()
    twister.set_state(("MT19937", key, position, has_gauss, vector[-2:].copy().view("float64")[0]))
    return twister


class Convert(Versioned, gof.Op):
    """From a generator to the vector of its state, or back."""

    __props__ = ()

    def make_node(self, x: Variable, kind: RandomStateType = random_state_type) -> gof.Apply:
        """No two instances of a generator's type are equal, and a pickle has one of its own."""
        return gof.Apply(self, [x], [T.ivector() if isinstance(x.type, RandomStateType) else kind()])

    def connection_pattern(self, node: gof.Apply) -> list[list[bool]]:
        return [[False]]

    def perform(self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
        (x,) = inputs
        storage[0][0] = _generator(x, np.random.RandomState(0)) if isinstance(x, np.ndarray) else _vector(x)


class _Spare(threading.local):
    def __init__(self) -> None:
        self.generator = np.random.RandomState(0)


_spare = _Spare()


@dataclass(frozen=True)
class NumPyDraw:
    """A `Function` of cell/primitives/calls.py: (state, *size, *arguments) -> (next state, samples)."""

    op: RandomFunction
    gradients = ()

    @property
    def dtypes(self) -> Sequence[str]:
        return ["float64" if self.op.outtype.dtype in T.float_dtypes else "int64"] * 2

    def compile(self) -> None:
        """It is all NumPy's."""

    def __call__(self, *arrays: Any) -> list[Any]:
        state, *rest = arrays
        rank, generator = self.op.outtype.ndim - self.op.ndim_added, _generator(state, _spare.generator)
        samples = self.op.exec_fn(generator, *rest[rank:], tuple(map(int, rest[:rank])) or None)
        return [_vector(generator), np.asarray(samples).astype(self.op.outtype.dtype, copy=False)]

    def __str__(self) -> str:
        return str(self.op)
