"""Truncated backpropagation: learn from a long signal in short windows, carrying the state between them.

A stateful layer starts each call where the last one ended, and the gradient stops at the window's start.
The task is to repeat the input of two steps ago, which early in a window only the carried state knows.
"""

import numpy as np
import theano
import theano.tensor as T

import mklrnn

WINDOW, BATCH, HIDDEN, DELAY = 5, 16, 24, 2


def main(epochs: int = 8, steps: int = 500) -> list[float]:
    """Train, and return each epoch's mean squared error."""
    dtype = theano.config.floatX
    signal = np.random.RandomState(0).choice([-1, 1], (steps, BATCH, 1)).astype(dtype)
    delayed = np.concatenate([np.zeros_like(signal[:DELAY]), signal[:-DELAY]])

    layer = mklrnn.layers.GRU(1, HIDDEN, stateful=True, seed=0)
    readout = theano.shared(np.zeros((HIDDEN, 1), dtype))
    x, target = T.tensor3("x"), T.tensor3("target")
    h, _ = layer(x)
    loss = T.mean((T.dot(h, readout) - target) ** 2)
    params = [*layer.params, readout]
    updates = [(p, p - 0.5 * g) for p, g in zip(params, T.grad(loss, params), strict=True)]
    train = theano.function([x, target], loss, updates=updates)

    losses = []
    for epoch in range(epochs):
        layer.reset_state()  # the signal starts again
        windows = [slice(start, start + WINDOW) for start in range(0, steps, WINDOW)]
        losses.append(float(np.mean([train(signal[window], delayed[window]) for window in windows])))
        print(f"epoch {epoch + 1}: mean squared error {losses[-1]:.4f}")
    return losses


if __name__ == "__main__":
    main()
