"""The Ops and functions of Theano's two GPU back ends, on the CPU. `repairs/no_gpu.py` hands out `NAMES`."""

# ruff: noqa: F401
from .convolutions import GpuDnnConvDesc
from .normalisation import GpuDnnBatchNorm
from .pooling import GpuDnnPool
from .stand_in import NAMES, StandIn, expand
