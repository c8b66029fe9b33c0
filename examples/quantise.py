"""Train a character model, freeze it in each number format, and print its loss, size and speed."""

import argparse
import itertools
import pickle
import timeit
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import theano
import theano.tensor as T
from char_lm import Model, batches, parse_arguments, read_text
from tqdm import trange

import mklrnn


def compare(loss: Any, windows: Sequence[np.ndarray]) -> None:
    """A line for each format of the compiled function `loss`."""
    print(f"{'weights':10}{'loss':>8}{'change':>9}{'pickle':>11}{'a batch':>11}")
    losses = []
    for weights in (None, "float16", "bfloat16", "int8"):
        frozen = mklrnn.freeze(loss, weights=weights)
        losses.append(np.mean([frozen(window) for window in windows]))
        seconds = min(timeit.repeat(partial(frozen, windows[0]), number=1, repeat=20))
        figures = f"{losses[-1]:8.4f}{losses[-1] / losses[0] - 1:+9.3%}"
        figures += f"{len(pickle.dumps(frozen)) / 1e3:8.0f} kB{1e3 * seconds:8.2f} ms"
        print(f"{weights or 'float32':10}{figures}   {mklrnn.explain(frozen).arithmetic}".rstrip())


def main(options: argparse.Namespace) -> None:
    text = read_text(options.text, options.steps)
    alphabet = sorted(set(text))
    model, windows = Model(alphabet, options.hidden), batches(text, alphabet, options.steps, options.batch)
    update = model.trainer()
    for _ in trange(options.updates, unit="update", leave=False, disable=None):
        update(next(windows))

    window = T.imatrix("window")
    compare(theano.function([window], model.loss(window)), list(itertools.islice(windows, 20)))


if __name__ == "__main__":
    main(parse_arguments(__doc__))
