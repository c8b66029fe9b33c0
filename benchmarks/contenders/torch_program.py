"""The PyTorch version of one of `programs`, run eagerly."""

from types import SimpleNamespace
from typing import Any

import torch

from .. import programs
from ..cases import INFERENCE, Case
from . import Job


def prepare(case: Case, threads: int) -> Job:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    program = programs.program("torch", case)
    p, d = (
        SimpleNamespace(**{name: torch.from_numpy(value) for name, value in arrays.items()})
        for arrays in programs.data(case)
    )
    if case.task == INFERENCE:
        return Job(torch.inference_mode()(lambda: [program(p, d)]))
    parameters = [parameter.requires_grad_() for parameter in vars(p).values()]

    def step() -> Any:
        y = program(p, d)
        return y.detach(), *torch.autograd.grad(y, parameters, d.dy)

    return Job(step)
