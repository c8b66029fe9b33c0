"""`theano.sandbox.cuda` and each of its modules, on a machine with no GPU."""

import importlib
import pickle
from typing import Any, NoReturn

import theano
from theano.sandbox.rng_mrg import MRG_RandomStreams

cuda_available = cuda_enabled = False
cuda_initialization_error_message = "there is no GPU"
GpuOp = theano.Op
CURAND_RandomStreams = MRG_RandomStreams


def use(device: str, *arguments: object, **options: object) -> None:
    theano.configparser.ignore_gpu(f"use({device!r})")


def unuse() -> None:
    """Nothing runs on a GPU, so there is nothing to undo."""


def dnn_available() -> bool:
    return False


use.device_number = None  # type: ignore[attr-defined]
dnn_available.msg = cuda_initialization_error_message  # type: ignore[attr-defined]


def _stay_on_host(value: Any) -> Any:
    return value


gpu_from_host = host_from_gpu = gpu_contiguous = _stay_on_host
as_cuda_ndarray_variable = CudaNdarray_unpickler = _stay_on_host


class _OnGpu:
    """Programs ask whether a value is one of these. None is."""

    def __init__(self, *arguments: object, **options: object) -> None:
        raise RuntimeError("there is no GPU; use theano.tensor and NumPy arrays")

    def __setstate__(self, state: object) -> NoReturn:
        raise pickle.UnpicklingError("the file holds variables of a GPU; open it with mklrnn.load")


CudaNdarray = CudaNdarrayType = CudaNdarrayVariable = CudaNdarraySharedVariable = _OnGpu


def __getattr__(name: str) -> Any:
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError:
        raise AttributeError(f"{__name__} has no {name}, since there is no GPU") from None
