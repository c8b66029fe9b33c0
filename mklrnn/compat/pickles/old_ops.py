"""How Theano's Ops changed between 0.7 and 1.0.5, where Theano's own `__setstate__` does not follow."""

from typing import Any

import numpy as np
import theano
import theano.tensor as T
from theano import gof
from theano.sandbox.multinomial import MultinomialFromUniform
from theano.scan_module.scan_op import Scan
from theano.tensor.nnet.abstract_conv import BaseAbstractConv
from theano.tensor.nnet.corr import BaseCorrMM
from theano.tensor.signal import pool
from theano.tensor.slinalg import Cholesky

_DOWNSAMPLE = "theano.tensor.signal.downsample"

MOVED = {
    (_DOWNSAMPLE, "DownsampleFactorMaxGradGrad"): (pool.__name__, "DownsampleFactorMaxGradGrad"),
    ("theano.compat.python2x", "DefaultOrderedDict"): ("theano.compat", "DefaultOrderedDict"),
    ("theano.sandbox.rng_mrg", "GPUA_mrg_uniform"): ("theano.sandbox.rng_mrg", "mrg_uniform"),
    ("theano.gpuarray.rng_mrg", "GPUA_mrg_uniform"): ("theano.sandbox.rng_mrg", "mrg_uniform"),
    ("theano.sandbox.softsign", "ScalarSoftsign"): ("theano.tensor.nnet.nnet", "ScalarSoftsign"),
    ("theano.tensor.basic", "Diag"): ("theano.tensor.basic", "AllocDiag"),
    ("theano.tensor.nlinalg", "ExtractDiag"): ("theano.tensor.basic", "ExtractDiag"),
}

_POOLS = (pool.Pool, pool.PoolGrad, pool.DownsampleFactorMaxGradGrad)

# Attributes that later releases added, with the values that keep the old meaning.
_ADDED: dict[Any, dict[str, Any]] = {
    BaseAbstractConv: {"convdim": 2, "filter_dilation": (1, 1), "num_groups": 1, "unshared": False},
    BaseCorrMM: {"filter_dilation": (1, 1), "unshared": False},
    Cholesky: {"on_error": "raise"},
    _POOLS: {"ndim": 2, "mode": "max"},
}


def inner_outputs(op: Any, state: dict[str, Any]) -> list[gof.Variable]:
    """The results of the graph that an Op holds, if it holds one."""
    if isinstance(op, Scan):
        return state["outputs"]
    if isinstance(op, theano.OpFromGraph):
        return state.get("local_outputs") or state["new_outputs"]
    return []


def upgrade_op(op: Any, state: dict[str, Any]) -> None:
    """Give a blank `op` the state that some release stored."""
    for classes, added in _ADDED.items():
        if isinstance(op, classes):
            state = added | state
    if isinstance(op, theano.scalar.ScalarOp):
        # Later releases refuse `bool` in some, and an Op equals only one with the same rule for its type.
        today: Any = getattr(theano.scalar, state.get("name") or "", None)
        if type(today) is type(op) and "output_types_preference" in vars(today):
            state["output_types_preference"] = today.output_types_preference
    if isinstance(op, Scan):
        # The old mode names the linker and the rewrites of another machine.
        info = {"allow_gc": True, "strict": False, **state["info"], "mode": None, "profile": False}
        info["gpua"] = False
        info.pop("gpu", None)
        Scan.__init__(op, state["inputs"], state["outputs"], info)
        # `make_node` sets these, and is not called again for the graph of a frozen function.
        vars(op).update({name: state[name] for name in ("vector_seqs", "vector_outs") if name in state})
        # Releases before 1.0 knew the first GPU backend.
        op.old_gradient = state.get("old_gradient") or ("gpu" in state["info"] and "grad_of_" in op.name)
    elif isinstance(op, T.DimShuffle):
        T.DimShuffle.__init__(op, state["input_broadcastable"], state["new_order"])
    elif isinstance(op, theano.OpFromGraph) and "local_outputs" not in state:
        theano.OpFromGraph.__init__(op, state["new_inputs"], state["new_outputs"], **state["kwargs"])
    elif hasattr(op, "__setstate__"):
        op.__setstate__(state)
    else:
        vars(op).update(state)


def upgrade_node(node: gof.Apply) -> None:
    """Move what went from a node's inputs to its Op, or the other way."""
    op, inputs = node.op, node.inputs
    if isinstance(op, T.MaxAndArgmax | T.basic.Argmax) and len(inputs) == 2:
        axis = inputs.pop().data
        node.op = type(op)(list(range(inputs[0].ndim)) if axis is None else np.ravel(axis).tolist())
    elif isinstance(op, _POOLS) and hasattr(op, "ds"):
        inputs += [T.as_tensor_variable(np.array(sizes, "int64")) for sizes in (op.ds, op.st, op.padding)]
        mode = {} if isinstance(op, pool.MaxPoolGrad) else {"mode": op.mode}
        node.op = type(op)(ignore_border=op.ignore_border, **mode)
    elif isinstance(op, MultinomialFromUniform) and len(inputs) == 2:
        inputs.append(theano.scalar.as_scalar(1))
