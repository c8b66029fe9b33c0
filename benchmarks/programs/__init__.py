"""Steps that hold tensors, and whole models, each written three times: in Theano, in JAX and in PyTorch.

A program is a function `(p, d)` of two namespaces: the arrays that are differentiated, and the others.
`step_data` and `model_data` fill them, and their comments give the shapes: T steps, a batch of B, a state of
width H, S places of width C, and V words.
"""

import importlib
from collections.abc import Callable
from typing import Any

from ..cases import Case
from .arrays import Data, Draw
from .model_data import TRAININGS, Training


def _find(module: str, case: Case) -> Any:
    return getattr(importlib.import_module(f"{__name__}.{module}"), case.cell.replace("-", "_"))


def program(library: str, case: Case) -> Callable[[Any, Any], Any]:
    return _find(f"{library}_{case.program}s", case)


def training(case: Case) -> Training | None:
    """How a whole model is updated; None for a step, and for inference."""
    return TRAININGS.get(case.cell) if case.program == "model" else None


def data(case: Case) -> Data:
    return _find(f"{case.program}_data", case)(Draw(), *case.shape)
