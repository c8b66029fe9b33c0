"""torch.nn's recurrent layers, on oneDNN wherever PyTorch uses it. In int8 they quantise dynamically."""

import warnings
from typing import Any

import torch

from ..cases import INFERENCE, Case
from . import PRECISION, Job

_LAYERS = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU, "rnn": torch.nn.RNN}


def prepare(case: Case, threads: int) -> Job:
    torch.set_num_threads(threads)
    layer = _LAYERS[case.cell](case.width, case.width)
    parameters = layer.weight_ih_l0, layer.weight_hh_l0, layer.bias_ih_l0
    with torch.no_grad():
        for parameter, value in zip(parameters, case.weights(), strict=True):
            parameter.copy_(torch.from_numpy(value.T))
        layer.bias_hh_l0.zero_().requires_grad_(False)
    dtype = torch.bfloat16 if PRECISION == "bfloat16" else torch.float32
    x = torch.from_numpy(case.x()).to(dtype)
    layer.to(dtype)
    if PRECISION == "int8":
        warnings.simplefilter("ignore")  # that this interface is deprecated
        layer = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(layer))[0]

    def infer() -> Any:
        with torch.inference_mode():
            return layer(x)[:1]

    states = tuple(torch.from_numpy(state[None]) for state in case.states())

    def stream() -> Any:
        with torch.inference_mode():
            return layer(x, states)[1] if case.cell == "lstm" else layer(x, *states)[1:]

    if case.task == INFERENCE:
        layer.eval()
        if states:
            return Job(stream, lambda results: [result[0].numpy() for result in results])
        return Job(infer, lambda results: [results[0].float().numpy()])

    x.requires_grad_()
    h_gradient = torch.from_numpy(case.h_gradient()).to(dtype)

    def train() -> Any:
        h = layer(x)[0]
        return h, *torch.autograd.grad(h, (x, *parameters), h_gradient)

    return Job(
        train, lambda results: [(r.t() if r.ndim == 2 else r).detach().float().numpy() for r in results]
    )
