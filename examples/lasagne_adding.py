"""The adding problem in Lasagne: an LSTM learns to sum the two marked numbers of a sequence.

This is ordinary Lasagne. Delete `import mklrnn` and it gives the same results, more slowly.
"""

import argparse

import lasagne
import numpy as np
import theano
import theano.tensor as T
from lasagne import layers

import mklrnn  # noqa: F401

theano.config.floatX = "float32"


def make_batch(random: np.random.Generator, batch: int, steps: int) -> list[np.ndarray]:
    """Pairs of a number and a marker (batch, steps, 2), a mask (batch, steps), and the sums (batch,)."""
    lengths = random.integers(steps // 2, steps + 1, batch)
    numbers, markers = random.uniform(-1, 1, (batch, steps)), np.zeros((batch, steps))
    for row, length in zip(markers, lengths, strict=True):
        row[random.choice(length, 2, replace=False)] = 1
    mask = np.arange(steps) < lengths[:, None]
    arrays = np.stack([numbers, markers], axis=2), mask, (numbers * markers).sum(axis=1)
    return [array.astype("float32") for array in arrays]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--updates", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--hidden", type=int, default=128, help="the LSTM's width (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=30, help="the longest sequence (default: %(default)s)")
    options = parser.parse_args()
    if options.steps < 4:
        parser.error("--steps must be 4 or more")

    np.random.seed(0)
    x, mask, sums = T.tensor3("x"), T.matrix("mask"), T.vector("sums")
    network = layers.LSTMLayer(
        layers.InputLayer((None, None, 2), x),
        options.hidden,
        mask_input=layers.InputLayer((None, None), mask),
        forgetgate=layers.Gate(b=lasagne.init.Constant(2)),
        grad_clipping=10,
    )
    network = layers.DenseLayer(layers.SliceLayer(network, -1, axis=1), 1, nonlinearity=None)
    loss = lasagne.objectives.squared_error(layers.get_output(network).flatten(), sums).mean()
    updates = lasagne.updates.adam(loss, layers.get_all_params(network, trainable=True), learning_rate=0.01)
    print("Compiling (the first run takes longest)...", flush=True)
    train = theano.function([x, mask, sums], loss, updates=updates)

    random, losses = np.random.default_rng(0), []
    for done in range(1, options.updates + 1):
        losses.append(train(*make_batch(random, 32, options.steps)))
        if done % max(options.updates // 10, 1) == 0:
            print(f"update {done:5}   squared error {np.mean(losses):.4f}", flush=True)
            losses.clear()


if __name__ == "__main__":
    main()
