"""The PyTorch version of one of `programs`, run eagerly."""

from types import SimpleNamespace
from typing import Any

import torch

from .. import programs
from ..cases import INFERENCE, Case
from ..programs import torch_models
from . import Job


def _trainer(program: Any, training: programs.Training, p: Any, d: Any) -> Job:
    for name, value in vars(p).items():
        if value.ndim == 2 and torch_models.stores_transposed(name):
            setattr(p, name, value.T.contiguous().T)
    parameters = [parameter.requires_grad_() for parameter in vars(p).values()]
    optimizer = torch_models.optimizer(training, parameters)

    def update() -> Any:
        optimizer.zero_grad()
        loss = program(p, d)
        loss.backward()
        if training.max_norm:
            torch.nn.utils.clip_grad_norm_(parameters, training.max_norm)
        optimizer.step()
        return [loss.detach()]

    return Job(update)


def prepare(case: Case, threads: int) -> Job:
    torch.set_num_threads(threads)
    torch.set_default_dtype(getattr(torch, case.dtype))
    torch.set_flush_denormal(True)
    program = programs.program("torch", case)
    p, d = (
        SimpleNamespace(**{name: torch.from_numpy(value) for name, value in arrays.items()})
        for arrays in programs.data(case)
    )
    if training := programs.training(case):
        return _trainer(program, training, p, d)
    if case.task == INFERENCE:
        return Job(torch.inference_mode()(lambda: [program(p, d)]))
    parameters = [parameter.requires_grad_() for parameter in vars(p).values()]

    def step() -> Any:
        y = program(p, d)
        return y.detach(), *torch.autograd.grad(y, parameters, d.dy)

    return Job(step)
