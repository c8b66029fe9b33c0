"""The FMA limit of one core: a loop that does as many FLOPs as a case, and touches no memory."""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from ..cases import Case
from . import Job


@functools.cache
def _spend(dtype: str) -> Any:
    real = {"float32": "float", "float64": "double"}[dtype]
    flags = [f"-march={os.environ.get('FMA_MARCH', 'native')}", f"-DREAL={real}", "-ffp-contract=fast"]
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".cpp"), Path(folder, "fma_limit.so")
        subprocess.run(["g++", "-O2", "-shared", "-fPIC", *flags, source, "-o", library], check=True)
        spend = ctypes.CDLL(str(library)).spend
    spend.argtypes, spend.restype = (ctypes.c_longlong, ctypes.c_double, ctypes.c_double), ctypes.c_double
    return spend


def prepare(case: Case, threads: int) -> Job:
    return Job(functools.partial(_spend(case.dtype), case.flops, 0.5, 1.0), lambda _: [])
