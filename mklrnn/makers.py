"""The graph behind what a user gives as `fn`: a function, or what a Keras model predicts."""

import sys
from typing import Any

import numpy as np
import theano
from theano.compile.function_module import Function, FunctionMaker
from theano.compile.pfunc import rebuild_collect_shared


def maker_of(fn: Any, optimised: bool) -> tuple[FunctionMaker, list[Any]]:
    """With the container of each input. A model's graph is only `optimised` on request."""
    if isinstance(function := getattr(fn, "function", fn), Function):
        return function.maker, function.input_storage
    if not is_model(fn):
        raise TypeError(
            f"fn is a {type(fn).__name__}; it must be a function made by theano.function, or a Keras model"
        )
    maker = _prediction_of(fn, optimised)
    return maker, [given.value for given in maker.inputs]


def is_model(candidate: Any) -> bool:
    return hasattr(candidate, "layers") and hasattr(candidate, "predict")


def _prediction_of(model: Any, optimised: bool) -> FunctionMaker:
    """For one batch, out of training. A stateful model updates its states. Nothing is compiled."""
    if not getattr(model, "outputs", None):
        raise ValueError("the Keras model is not built; give its first layer an input_shape")
    if vars(model).get("model", model) is None:  # an old Sequential that has not predicted yet
        model.build()
    phase = sys.modules["keras"].backend.learning_phase()
    inputs, outputs, (_, updates, _, shared) = rebuild_collect_shared(
        list(model.outputs),
        list(model.inputs),
        replace={phase: np.zeros((), phase.dtype)} if isinstance(phase, theano.Variable) else {},
        updates=list(dict(reversed(model.state_updates)).items()),  # of two updates, Keras takes the first
    )
    given = [theano.In(x, allow_downcast=True) for x in inputs]
    given += [
        theano.In(x, value=x.container, update=updates.get(x), borrow=True, shared=True) for x in shared
    ]
    results = outputs[0] if len(outputs) == 1 else outputs
    mode = None if optimised else theano.Mode("py", None)
    maker = FunctionMaker(given, results, mode, on_unused_input="ignore", name="predict")
    if not optimised:
        maker.mode = None  # the default one, for whoever compiles it
    return maker
