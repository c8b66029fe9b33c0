"""cuDNN's batch normalisation."""

from typing import Any

import theano.tensor as T
from theano.tensor.nnet import bn

from .stand_in import StandIn, provide


def _spread(mode: str, x: Any, *parameters: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The axes that are normalised, and the parameters, broadcast along them."""
    if mode not in ("per-activation", "spatial"):
        raise ValueError(f"mode is {mode!r}; expected 'per-activation' or 'spatial'")
    if wrong := [each.ndim for each in parameters if each.ndim != x.ndim]:
        raise ValueError(f"a parameter of batch normalisation has {wrong[0]} axes; the inputs have {x.ndim}")
    axes = (0, *range(2, x.ndim)) if mode == "spatial" else (0,)
    return axes, [T.addbroadcast(each, *axes) for each in parameters]


@provide
def dnn_batch_normalization_train(
    inputs: Any,
    gamma: Any,
    beta: Any,
    mode: str = "per-activation",
    epsilon: Any = 1e-4,
    running_average_factor: Any = 0.1,
    running_mean: Any = None,
    running_var: Any = None,
) -> tuple[Any, ...]:
    """The result, the mean and the inverse deviation; then the new running averages, if it was given any."""
    running = [each for each in (running_mean, running_var) if each is not None]
    axes, (gamma, beta, *spread) = _spread(mode, inputs, gamma, beta, *running)
    constants = T.cast(epsilon, inputs.dtype), T.cast(running_average_factor, inputs.dtype)
    results = bn.AbstractBatchNormTrain(axes)(inputs, gamma, beta, *constants, *spread)
    return *results[:3], *map(T.patternbroadcast, results[3:], [each.broadcastable for each in running])


@provide
def dnn_batch_normalization_test(
    inputs: Any, gamma: Any, beta: Any, mean: Any, var: Any, mode: str = "per-activation", epsilon: Any = 1e-4
) -> Any:
    axes, parameters = _spread(mode, inputs, gamma, beta, mean, var)
    return bn.AbstractBatchNormInference(axes)(inputs, *parameters, T.cast(epsilon, inputs.dtype))


class GpuDnnBatchNorm(StandIn):
    """The first back end kept `epsilon` and the factor in the Op. The second gave them as inputs."""

    mode: str = "per-activation"
    epsilon: float = 1e-4
    running_average_factor: float = 0

    def __call__(self, x: Any, gamma: Any, beta: Any, *more: Any) -> Any:
        if "epsilon" in vars(self):
            more = self.epsilon, self.running_average_factor, *more
        return dnn_batch_normalization_train(x, gamma, beta, self.mode, *more)


class GpuDnnBatchNormInference(GpuDnnBatchNorm):
    def __call__(self, x: Any, *more: Any) -> Any:
        return dnn_batch_normalization_test(x, *more[:4], self.mode, *more[4:] or [self.epsilon])


class GpuDnnBatchNormGrad(GpuDnnBatchNorm):
    def __call__(self, x: Any, top: Any, *more: Any) -> Any:
        axes, parameters = _spread(self.mode, x, *more[:3])
        epsilon = T.cast(more[3] if more[3:] else self.epsilon, x.dtype)
        return bn.AbstractBatchNormTrainGrad(axes)(x, top, *parameters, epsilon)
