"""The JAX version of one of `programs`, under one `jit`."""

import functools
import os
import timeit
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax

from .. import programs
from ..cases import TRAINING, Case
from ..programs import jax_models, jax_steps
from . import Job

# Below this many bytes, XLA compiles a whole loop as one function. Empty leaves its default.
_SMALL_LOOP = os.environ.get("SMALL_LOOP", "65536")
_UNROLLS = (1, 4)
_SHORT_STEP = 2400  # numbers of a state


@functools.cache
def start(threads: int) -> None:
    """XLA has no setting for its threads. It makes one for each CPU of the mask, which they inherit."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: threads or None])
    flags = f"--xla_cpu_multi_thread_eigen={str(threads != 1).lower()}"
    if _SMALL_LOOP:
        flags += f" --xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold={_SMALL_LOOP}"
    os.environ.setdefault("XLA_FLAGS", flags)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_compilation_cache_dir", str(Path(__file__).parents[2] / f"build/jax-{threads}"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _trainer(case: Case, training: programs.Training) -> Callable[[], Job]:
    program, (parameters, given) = programs.program("jax", case), jax.device_put(tuple(programs.data(case)))
    # With XNNPACK, JAX 0.7.1 gets this model's update wrong on AMD's Zen 3.
    options = {"xla_cpu_use_xnnpack": False} if case.cell == "handwriting" else None

    def update(held: Any, d: Any) -> Any:
        p, state = held
        loss, gradients = jax.value_and_grad(lambda p: program(SimpleNamespace(**p), SimpleNamespace(**d)))(p)
        return loss, jax_models.update(training, p, gradients, state)

    first = jax.jit(lambda p: (jax.tree.map(jax.numpy.copy, p), jax_models.first_state(training, p)))
    compiled = (
        jax.jit(update, donate_argnums=0, compiler_options=options).lower(first(parameters), given).compile()
    )

    def untrained() -> Job:
        held = first(parameters)

        def call() -> Any:
            nonlocal held
            loss, held = compiled(held, given)
            return [loss.block_until_ready()]

        return Job(call)

    return untrained


def _stepper(case: Case) -> Callable[[], Job]:
    program, data = programs.program("jax", case), programs.data(case)
    parameters, given = jax.device_put(tuple(data))

    def step(p: Any, d: Any) -> Any:
        y, back = jax.vjp(lambda p: program(SimpleNamespace(**p), SimpleNamespace(**d)), p)
        gradients = back(d["dy"])[0] if case.task == TRAINING else {}
        return [y, *(gradients[name] for name in data.parameters if name in gradients)]

    compiled = jax.jit(step).lower(parameters, given).compile()
    return lambda: Job(lambda: jax.block_until_ready(compiled(parameters, given)))


def prepare(case: Case, threads: int) -> Job:
    """The first call chooses how far loops are unrolled, since the other contenders are stopped by then."""
    start(threads)
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    training = programs.training(case)

    def variant(unroll: int) -> Callable[[], Job]:
        jax_steps.UNROLL.set(unroll)
        return _trainer(case, training) if training else _stepper(case)

    # Unrolling pays where a step is short, and costs a compilation.
    is_short = case.batch * case.width <= _SHORT_STEP
    variants = [variant(unroll) for unroll in (_UNROLLS if is_short else _UNROLLS[:1])]

    def seconds(new_job: Callable[[], Job]) -> float:
        return min(timeit.repeat(new_job().call, number=1, repeat=5)) if is_short else 0

    fastest = functools.cache(lambda: min(variants, key=seconds)())
    return Job(lambda: fastest().call())
