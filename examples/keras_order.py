"""Keras on Theano: a bidirectional GRU learns which of two symbols comes first in a padded sequence.

This is ordinary Keras. Delete `import mklrnn` and it gives the same results, more slowly.
"""

import argparse
import os

os.environ["KERAS_BACKEND"] = "theano"

import keras
import numpy as np

import mklrnn  # noqa: F401

SYMBOLS = 12  # 0 is padding, 1 and 2 are the two that matter, and the others are noise


def make_data(random: np.random.Generator, count: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Sequences (count, steps), and for each whether its 1 comes before its 2."""
    sequences, labels = random.integers(3, SYMBOLS, (count, steps)), []
    for sequence in sequences:
        length = random.integers(steps // 2, steps + 1)
        one, two = random.choice(length, 2, replace=False)
        sequence[one], sequence[two], sequence[length:] = 1, 2, 0
        labels.append(one < two)
    return sequences, np.array(labels, "float32")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--epochs", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--hidden", type=int, default=128, help="the GRU's width (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=40, help="the longest sequence (default: %(default)s)")
    options = parser.parse_args()
    if options.steps < 4:
        parser.error("--steps must be 4 or more")

    np.random.seed(0)
    model = keras.Sequential(
        [
            keras.layers.Embedding(SYMBOLS, 32, mask_zero=True),
            keras.layers.Bidirectional(keras.layers.GRU(options.hidden)),
            keras.layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.005), "binary_crossentropy", metrics=["accuracy"])

    random = np.random.default_rng(0)
    model.fit(*make_data(random, 2048, options.steps), batch_size=32, epochs=options.epochs, verbose=2)
    _, accuracy = model.evaluate(*make_data(random, 512, options.steps), verbose=0)
    print(f"Accuracy on new sequences: {accuracy:.3f}")


if __name__ == "__main__":
    main()
