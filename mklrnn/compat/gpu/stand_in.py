"""What stands in for an Op of the GPU, in a program and in a stored graph."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, dataclass_transform

import theano.tensor as T
from theano import gof

NAMES: dict[str, Any] = {"gpu_alloc": T.alloc, "gpu_alloc_empty": lambda *shape: T.zeros(shape, "float32")}
_TRANSFERS = "gpu_contiguous gpu_from_host host_from_gpu as_cuda_ndarray_variable as_gpuarray_variable"
NAMES |= dict.fromkeys(_TRANSFERS.split(), lambda x, context_name=None: T.as_tensor_variable(x))


def provide(value: Any, *other_names: str) -> Any:
    value.__module__ = "theano.sandbox.cuda"  # as a pickle names it
    NAMES.update(dict.fromkeys((value.__name__, *other_names), value))
    return value


@dataclass_transform()
class StandIn(gof.Op):
    """Its call takes the real Op's inputs and builds a graph for the CPU, so only stored graphs hold it.

    Its fields are named as that Op stored them. Their defaults also serve for what a release did not store.
    One for convolutions also has the name of its twin for three dimensions.
    """

    def __init_subclass__(cls) -> None:
        provide(dataclass(cls, eq=False), re.sub("DnnConv|Corr", r"\g<0>3d", cls.__name__))

    def make_thunk(self, *arguments: object, **options: object) -> None:
        raise RuntimeError(f"the graph holds an old {type(self).__name__}; open its file with mklrnn.load")


def expand(node: gof.Apply) -> None:
    """Give each output of a stored node the graph that its stand-in builds."""
    for output, result in zip(node.outputs, gof.utils.flatten(node.op(*node.inputs)), strict=False):
        output.owner = output.index = None
        result = T.patternbroadcast(result.astype(output.dtype), output.broadcastable)
        gof.Apply(T.tensor_copy, [result], [output])


def gradient(forward: Callable[[Any], Any], x: Any, top: Any) -> Any:
    """The gradient at `x`, where `top` is that at `forward(x)`."""
    x = T.tensor_copy(x)  # Nothing else that `forward` reads depends on the copy.
    y = forward(x)
    return T.grad(None, x, known_grads={y: T.cast(top, y.dtype)})


class GpuContiguous(StandIn):
    __call__ = staticmethod(T.as_tensor_variable)


class GpuAlloc(StandIn):
    context_name: object = None
    memset_0: bool = False
    __call__ = staticmethod(T.alloc)


class GpuAllocEmpty(StandIn):
    dtype: str = "float32"
    context_name: object = None

    def __call__(self, *shape: Any) -> Any:
        return T.zeros(shape, self.dtype)
