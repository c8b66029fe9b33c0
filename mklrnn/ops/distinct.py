"""The distinct values of an integer array. Theano's own `Unique` runs in Python, and only on vectors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import theano.tensor as T
from theano import gof
from theano.gradient import DisconnectedType

from ..storage import Versioned
from .recurrence import Variable


class Distinct(Versioned, gof.Op):
    """x -> (values, keys), both int64: each value once, in order of appearance; `values[keys]` is x."""

    __props__ = ()

    def make_node(self, x: Variable) -> gof.Apply:
        return gof.Apply(self, [x], [T.lvector(), T.TensorType("int64", x.broadcastable)()])

    def connection_pattern(self, node: gof.Apply) -> list[list[bool]]:
        return [[False, False]]

    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        return [DisconnectedType()()]

    def perform(self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
        places: dict[int, int] = {}
        keys = [places.setdefault(value, len(places)) for value in inputs[0].ravel().tolist()]
        storage[0][0] = np.array(list(places), "int64")
        storage[1][0] = np.array(keys, "int64").reshape(inputs[0].shape)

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
            npy_int64 *key = (npy_int64*)PyArray_DATA({keys}), *value = (npy_int64*)PyArray_DATA({values});
            // A hash table, at most a quarter full, of 1 + the place of each value.
            int bits = 2;
            while ((npy_intp(1) << bits) < 4 * size) ++bits;
            npy_intp* const places = (npy_intp*)calloc(size_t(1) << bits, sizeof(npy_intp));
            if (!places) {{
                PyErr_NoMemory();
                {sub["fail"]}
            }}
            npy_intp count = 0;
            for (npy_intp i = 0; i < size; ++i) {{
                size_t slot = npy_uint64(key[i]) * 0x9e3779b97f4a7c15ull >> (64 - bits);
                while (places[slot] && value[places[slot] - 1] != key[i])
                    slot = (slot + 1) % (size_t(1) << bits);
                if (!places[slot]) value[count] = key[i], places[slot] = ++count;
                key[i] = places[slot] - 1;
            }}
            free(places);
            PyArray_Dims shape = {{&count, 1}};
            PyObject* const none = PyArray_Resize({values}, &shape, 0, NPY_CORDER);
            if (!none) {sub["fail"]}
            Py_DECREF(none);
        }}"""

    def c_code_cache_version(self) -> tuple[int]:
        return (2,)
