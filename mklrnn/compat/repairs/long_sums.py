"""The repair of sums and products of 32 terms or more where there is no compiler.

A NumPy ufunc takes at most 31 inputs, so Theano refuses. The norm of a large model's gradient is such a sum.
"""

import functools
from typing import Any

from ..importer import Repair


def fold(op: Any, node: Any, inputs: list[Any], outputs: list[list[Any]]) -> bool:
    """Compute the node a term at a time, if it is a sum or a product, and return whether it was."""
    import numpy as np

    ufunc: Any = {"Add": np.add, "Mul": np.multiply}.get(type(op.scalar_op).__name__)
    if ufunc is None:
        return False
    combine = functools.partial(ufunc, dtype=node.out.dtype)
    outputs[0][0] = np.asarray(functools.reduce(combine, inputs))
    return True


LONG_SUMS = Repair(
    "long-sums",
    edits={
        "theano.tensor.elemwise": {
            "# Some versions of NumPy will segfault": (
                "if fold(self, node, inputs, output_storage): return  #"
            )
        }
    },
    names={"fold": fold},
)
