"""The repair that runs a program on the CPU when it asks for a GPU, or for the Ops of one."""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..importer import Repair

# The flags that name a device, and their values for the CPU.
_ON_CPU = {"device": "cpu", "init_gpu_device": "", "contexts": ""}

# Flags of cuDNN that Theano 1.0 refuses, though they mean nothing on a CPU.
_REMOVED = ("dnn.conv.algo_bwd", "dnn.conv.workmem", "dnn.conv.workmem_bwd")

_BACK_ENDS = ("theano.sandbox.cuda", "theano.sandbox.gpuarray")
_PARTS = ("", ".basic_ops", ".blas", ".dnn", ".rng_curand", ".type", ".var")
_CONV3D = ("Conv3D", "ConvGrad3D", "ConvTransp3D")

# Each of these is theano_modules/cuda.py.
_MODULES = {back_end + part for back_end in _BACK_ENDS for part in _PARTS}
_MODULES |= {f"theano.tensor.nnet.{name}" for name in _CONV3D}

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


def _filter_flags(parser: ModuleType) -> None:
    fetch = parser.fetch_val_for_key

    def fetch_for_cpu(key: str, delete_key: bool = False) -> str:
        value = fetch(key, delete_key)
        if key in _REMOVED:
            raise KeyError(key)
        if key in _ON_CPU and _cannot_be_driven(value):
            ignore_gpu(f"{key}={value}")
            return _ON_CPU[key]
        if key == "lib.cnmem":  # It was a switch before it was a fraction.
            return {"True": "1", "False": "0"}.get(value, value)
        return value

    vars(parser).update(fetch_val_for_key=fetch_for_cpu, ignore_gpu=ignore_gpu)


class _ModuleFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in _MODULES:
            file = os.path.join(os.path.dirname(__file__), "theano_modules", "cuda.py")
            return importlib.util.spec_from_file_location(name, file, submodule_search_locations=[])
        if name.startswith(_BACK_ENDS) and name.rpartition(".")[0] in _MODULES:
            raise ModuleNotFoundError(f"{name} runs only on a GPU, and there is none")
        return None


def _add_conv3d(nnet: ModuleType) -> None:
    def find(name: str) -> Any:
        if name.replace("conv", "Conv") not in _CONV3D:
            raise AttributeError(f"module {nnet.__name__!r} has no attribute {name!r}")
        from ..gpu import NAMES

        return NAMES[name]

    vars(nnet)["__getattr__"] = find


def _leave_context_open(basic_ops: ModuleType) -> None:
    """Without this, an Op that needs a GPU fails earlier, with an error that does not name the cause."""
    if not importlib.util.find_spec("pygpu"):
        vars(basic_ops)["infer_context_name"] = lambda *variables: None


def _stand_in_for_pygpu(gpuarray: ModuleType) -> None:
    if gpuarray.pygpu:
        return
    from ..gpu import NAMES

    vars(gpuarray)["use"] = lambda device, *arguments, **options: ignore_gpu(f"use({device!r})")
    gpuarray.ContextNotDefined.__str__ = lambda _: (
        "this part of theano.gpuarray runs only on a GPU, and there is none"
    )
    for module in (gpuarray, gpuarray.basic_ops, gpuarray.blas, gpuarray.dnn):
        vars(module).update({name: NAMES[name] for name in vars(module).keys() & NAMES.keys()})
    # The Ops that are left there fail by way of the real one.
    gpuarray.blas.as_gpuarray_variable = gpuarray.dnn.as_gpuarray_variable = gpuarray.opt.as_gpuarray_variable


NO_GPU = Repair(
    "no-gpu",
    after={
        "theano.configparser": _filter_flags,
        # It goes first, since Theano still has a `sandbox.cuda`, which only raises.
        "theano": lambda _: sys.meta_path.insert(0, _ModuleFinder()),
        "theano.tensor.nnet": _add_conv3d,
        "theano.gpuarray.basic_ops": _leave_context_open,
        "theano.gpuarray": _stand_in_for_pygpu,
    },
)
