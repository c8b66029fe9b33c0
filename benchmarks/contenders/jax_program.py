"""The JAX version of one of `programs`, under one `jit`."""

import functools
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax

from .. import programs
from ..cases import TRAINING, Case
from ..programs import jax_models
from . import Job


@functools.cache
def start(threads: int) -> None:
    """XLA has no setting for its threads. It makes one for each CPU of the mask, which they inherit."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: threads or None])
    # Below that size, a whole loop is compiled as one function. Runge-Kutta is beyond the default.
    loops = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=65536"
    os.environ.setdefault("XLA_FLAGS", f"--xla_cpu_multi_thread_eigen={str(threads != 1).lower()} {loops}")
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_compilation_cache_dir", str(Path(__file__).parents[2] / f"build/jax-{threads}"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _trainer(program: Any, training: programs.Training, parameters: Any, given: Any, options: Any) -> Job:
    @functools.partial(jax.jit, donate_argnums=0, compiler_options=options)
    def update(held: Any, d: Any) -> Any:
        p, state = held
        loss, gradients = jax.value_and_grad(lambda p: program(SimpleNamespace(**p), SimpleNamespace(**d)))(p)
        return loss, jax_models.update(training, p, gradients, state)

    held = jax.tree.map(jax.numpy.copy, parameters), jax_models.first_state(training, parameters)

    def call() -> Any:
        nonlocal held
        loss, held = update(held, given)
        return [loss.block_until_ready()]

    return Job(call)


def prepare(case: Case, threads: int) -> Job:
    start(threads)
    program, data = programs.program("jax", case), programs.data(case)
    parameters, given = jax.device_put(tuple(data))
    if training := programs.training(case):
        # With XNNPACK, JAX 0.7.1 gets this model's update wrong on AMD's Zen 3.
        options = {"xla_cpu_use_xnnpack": False} if case.cell == "handwriting" else None
        return _trainer(program, training, parameters, given, options)

    @jax.jit
    def step(p: Any, d: Any) -> Any:
        y, back = jax.vjp(lambda p: program(SimpleNamespace(**p), SimpleNamespace(**d)), p)
        gradients = back(d["dy"])[0] if case.task == TRAINING else {}
        return [y, *(gradients[name] for name in data.parameters if name in gradients)]

    return Job(lambda: jax.block_until_ready(step(parameters, given)))
