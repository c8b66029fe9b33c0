"""The uniform numbers that Theano's MRG generator gives to the steps of a scan, for all steps at once."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import theano.tensor as T
from theano import gof
from theano.gradient import DisconnectedType

from ..storage import Versioned
from .recurrence import Variable

DRAWN = "the random numbers"  # the name of all that a scan draws from one generator

_CODE = Path(__file__).with_name("draws.h").read_text()
_MODULI = 2**31 - 1, 2**31 - 21069


class DrawAhead(Versioned, gof.Op):
    """(state, sizes) -> (last state, samples). The first size is the steps, each of which begins again at
    the first stream."""

    __props__ = ("dtype", "ndim")

    def __init__(self, dtype: str, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim

    def make_node(self, state: Variable, sizes: Variable) -> gof.Apply:
        return gof.Apply(
            self, [state, sizes], [state.type(), T.TensorType(self.dtype, (False,) * self.ndim)()]
        )

    def infer_shape(self, node: gof.Apply, shapes: Sequence[Any]) -> list[Any]:
        return [shapes[0], [node.inputs[1][axis] for axis in range(self.ndim)]]

    def connection_pattern(self, node: gof.Apply) -> list[list[bool]]:
        return [[False, False], [False, False]]

    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        return [DisconnectedType()() for _ in inputs]

    def perform(self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
        state, samples = inputs[0].astype("int64"), np.empty(inputs[1], self.dtype)
        scale = np.float32(4.6566126e-10) if self.dtype == "float32" else 2.0**-31
        for row in samples.reshape(len(samples), samples[:1].size):
            for first in range(0, len(row), len(state)):
                live = state[: len(row) - first]
                x = (2**22 * live[:, 1] + (2**7 + 1) * live[:, 2]) % _MODULI[0]
                y = (2**15 * live[:, 3] + (2**15 + 1) * live[:, 5]) % _MODULI[1]
                live[:] = np.column_stack([x, live[:, :2], y, live[:, 3:5]])
                row[first : first + len(live)] = (x - y + (x <= y) * _MODULI[0]).astype(self.dtype) * scale
        storage[0][0], storage[1][0] = state.astype("int32"), samples

    def c_support_code(self) -> str:
        return _CODE

    def c_code(
        self,
        node: gof.Apply,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        sub: Mapping[str, str],
    ) -> str:
        arguments = [*inputs, str(self.ndim), f"NPY_{self.dtype.upper()}", *(f"&{name}" for name in outputs)]
        return f"if (!mklrnn_draw_ahead<npy_{self.dtype}>({', '.join(arguments)})) {sub['fail']}"

    def c_code_cache_version(self) -> tuple[int, int]:
        return 1, zlib.crc32(_CODE.encode())
