"""`theano.sandbox.cuda` and each of its modules, on a machine with no GPU."""

import functools
import importlib
import pickle
from typing import Any, NoReturn

import numpy as np
import theano
from theano.sandbox.rng_mrg import MRG_RandomStreams

from mklrnn.compat.gpu import NAMES
from mklrnn.compat.repairs.no_gpu import ignore_gpu

globals().update(NAMES)

cuda_available = cuda_enabled = False
cuda_initialization_error_message = "there is no GPU"
GpuOp = theano.Op
CudaNdarray_unpickler = np.asarray
CURAND_RandomStreams = MRG_RandomStreams


def use(device: str, *arguments: object, **options: object) -> None:
    ignore_gpu(f"use({device!r})")


def unuse() -> None:
    """Nothing runs on a GPU, so there is nothing to undo."""


def dnn_available() -> bool:
    return False


use.device_number = None  # type: ignore[attr-defined]
dnn_available.msg = cuda_initialization_error_message  # type: ignore[attr-defined]


class _OnGpu:
    """Programs import these, and ask whether a value is one. None is."""

    def __init__(self, *arguments: object, **options: object) -> None:
        raise RuntimeError(f"{type(self).__name__} runs only on a GPU, and there is none")

    def __setstate__(self, state: object) -> NoReturn:
        raise pickle.UnpicklingError("the file holds variables of a GPU; open it with mklrnn.load")


@functools.cache
def __getattr__(name: str) -> Any:
    if name.startswith(("Cuda", "Gpu", "gpu_", "HostFromGpu")):
        return type(name, (_OnGpu,), {})
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        raise AttributeError(*error.args) from None
