"""The repair that runs a program on the CPU when it asks for a GPU, or for the Ops of one."""

import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType

from ..importer import after, around

# The flags that name a device, and their values for the CPU.
_ON_CPU = {"device": "cpu", "init_gpu_device": "", "contexts": ""}

# Flags of cuDNN that Theano 1.0 refuses, though they mean nothing on a CPU.
_REMOVED = ("dnn.conv.algo_bwd", "dnn.conv.workmem", "dnn.conv.workmem_bwd")

_ignored: list[str] = []


def ignore_gpu(request: str) -> None:
    """Say, once in a process, that a request for a GPU is not met."""
    if not _ignored:
        print(f"mklrnn: there is no GPU for {request}; running on the CPU", file=sys.stderr)
    _ignored.append(request)


def _cannot_be_driven(device: str) -> bool:
    """`gpu` named the back end that Theano removed. The one that replaced it needs pygpu."""
    if device.startswith("gpu"):
        return True
    return ("cuda" in device or "opencl" in device) and not importlib.util.find_spec("pygpu")


@around("theano.configparser", "fetch_val_for_key")
def _fetch_for_cpu(fetch: Callable[..., str], key: str, delete_key: bool = False) -> str:
    value = fetch(key, delete_key)
    if key in _REMOVED:
        raise KeyError(key)
    if key in _ON_CPU and _cannot_be_driven(value):
        ignore_gpu(f"{key}={value}")
        return _ON_CPU[key]
    if key == "lib.cnmem":  # It was a switch before it was a fraction.
        return {"True": "1", "False": "0"}.get(value, value)
    return value


@after("theano.gpuarray")
def _stand_in_for_pygpu(gpuarray: ModuleType) -> None:
    if gpuarray.pygpu:
        return
    from ..gpu import NAMES

    vars(gpuarray)["use"] = lambda device, *arguments, **options: ignore_gpu(f"use({device!r})")
    for module in (gpuarray, gpuarray.basic_ops, gpuarray.blas, gpuarray.dnn):
        vars(module).update({name: NAMES[name] for name in vars(module).keys() & NAMES.keys()})
    # Each Op that is left goes on until it moves its inputs to the GPU, and fails there with this message.
    gpuarray.ContextNotDefined.__str__ = lambda _: "this Op runs only on a GPU, and there is none"
    gpuarray.blas.as_gpuarray_variable = gpuarray.dnn.as_gpuarray_variable = gpuarray.opt.as_gpuarray_variable
    for module in vars(gpuarray).values():
        if isinstance(module, ModuleType) and "infer_context_name" in vars(module):
            vars(module)["infer_context_name"] = lambda *variables: None
