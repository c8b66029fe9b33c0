"""The distinct values of an integer array. Theano's own `Unique` runs in Python, and only on vectors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import theano.tensor as T
from theano import gof
from theano.gradient import DisconnectedType

from ..storage import Versioned
from .recurrence import Variable


class Distinct(Versioned, gof.Op):
    """x -> (values, keys), both int64: `values` is sorted and has no repeats, and `values[keys]` is x."""

    __props__ = ()

    def make_node(self, x: Variable) -> gof.Apply:
        return gof.Apply(self, [x], [T.lvector(), T.TensorType("int64", x.broadcastable)()])

    def connection_pattern(self, node: gof.Apply) -> list[list[bool]]:
        return [[False, False]]

    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        return [DisconnectedType()()]

    def perform(self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
        values, keys = np.unique(inputs[0].astype("int64"), return_inverse=True)
        storage[0][0], storage[1][0] = values, keys.astype("int64").reshape(inputs[0].shape)

    def c_headers(self) -> list[str]:
        return ["<algorithm>"]

    def c_code(
        self,
        node: gof.Apply,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        sub: Mapping[str, str],
    ) -> str:
        (x,), (values, keys) = inputs, outputs
        return f"""{{
            Py_XSETREF({keys}, (PyArrayObject*)PyArray_CastToType({x}, PyArray_DescrFromType(NPY_INT64), 0));
            if (!{keys}) {sub["fail"]}
            npy_intp size = PyArray_SIZE({keys});
            Py_XSETREF({values}, (PyArrayObject*)PyArray_SimpleNew(1, &size, NPY_INT64));
            if (!{values}) {sub["fail"]}
            npy_int64 *key = (npy_int64*)PyArray_DATA({keys}), *first = (npy_int64*)PyArray_DATA({values});
            std::sort(first, std::copy(key, key + size, first));
            npy_intp count = std::unique(first, first + size) - first;
            for (npy_intp i = 0; i < size; ++i)
                key[i] = std::lower_bound(first, first + count, key[i]) - first;
            PyArray_Dims shape = {{&count, 1}};
            PyObject* const none = PyArray_Resize({values}, &shape, 0, NPY_CORDER);
            if (!none) {sub["fail"]}
            Py_DECREF(none);
        }}"""

    def c_code_cache_version(self) -> tuple[int]:
        return (1,)
