"""Steps that hold tensors, and whole models, each written three times: in Theano, in JAX and in PyTorch.

A program is a function `(p, d)` of two namespaces: the arrays that are differentiated, and the others.
`Case.program` names its family, such as `step` or `fit`. The family's module `fit_data` fills the namespaces
for T steps, a batch of B and a width of H, and `theano_fits`, `jax_fits` and `torch_fits` hold the programs.
"""

import importlib
from collections.abc import Callable
from typing import Any

from ..cases import Case
from .arrays import Arrays, Data, Draw
from .model_data import Training


def _find(module: str, case: Case) -> Any:
    return getattr(importlib.import_module(f"{__name__}.{module}"), case.cell.replace("-", "_"))


def program(library: str, case: Case) -> Callable[[Any, Any], Any]:
    return _find(f"{library}_{case.program}s", case)


def training(case: Case) -> Training | None:
    """How a whole model is updated; None for a step, and for inference."""
    if case.program == "step":
        return None
    return importlib.import_module(f"{__name__}.{case.program}_data").TRAININGS.get(case.cell)


def data(case: Case) -> Data:
    def cast(arrays: Arrays) -> Arrays:
        return {
            name: x.astype(case.dtype, copy=False) if x.dtype.kind == "f" else x for name, x in arrays.items()
        }

    return Data(*map(cast, _find(f"{case.program}_data", case)(Draw(), *case.shape)))
