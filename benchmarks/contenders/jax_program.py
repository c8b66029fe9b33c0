"""The JAX version of one of `programs`, under one `jit`."""

import functools
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax

from .. import programs
from ..cases import TRAINING, Case
from . import Job


@functools.cache
def _start(threads: int) -> None:
    """XLA has no setting for its threads. It makes one for each CPU of the mask, which they inherit."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: threads or None])
    os.environ.setdefault("XLA_FLAGS", f"--xla_cpu_multi_thread_eigen={str(threads != 1).lower()}")
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_compilation_cache_dir", str(Path(__file__).parents[2] / f"build/jax-{threads}"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def prepare(case: Case, threads: int) -> Job:
    _start(threads)
    program, data = programs.program("jax", case), programs.data(case)
    parameters, given = jax.device_put(tuple(data))

    @jax.jit
    def step(p: Any, d: Any) -> Any:
        y, back = jax.vjp(lambda p: program(SimpleNamespace(**p), SimpleNamespace(**d)), p)
        gradients = back(d["dy"])[0] if case.task == TRAINING else {}
        return [y, *(gradients[name] for name in data.parameters if name in gradients)]

    return Job(lambda: jax.block_until_ready(step(parameters, given)))
