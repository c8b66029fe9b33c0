"""`make demo`: run char_lm.py; then time it, and translator.py, with mklrnn's rewrites and without them."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import char_lm
import theano
import translator

UPDATES = 12


def timed(update: Any, batches: Iterable[Any]) -> tuple[list[float], float]:
    """The losses of some updates, and the median seconds that one took."""
    losses, seconds = [], []
    for arguments in batches:
        start = time.perf_counter()
        losses.append(float(update(*arguments)))
        seconds.append(time.perf_counter() - start)
    return losses, statistics.median(seconds)


def compare(trainer: Callable[[theano.Mode], Any], batches: Iterable[Any]) -> None:
    """`trainer` makes a new model, and compiles its update."""
    mode, batches = theano.compile.get_default_mode(), list(itertools.islice(batches, UPDATES))
    fused_losses, fused_seconds = timed(trainer(mode), batches)
    stock_losses, stock_seconds = timed(trainer(mode.excluding("mklrnn")), batches)
    difference = max(abs(fused - stock) for fused, stock in zip(fused_losses, stock_losses, strict=True))
    print(f"stock scan  {1000 * stock_seconds:7.1f} ms an update   loss {stock_losses[-1]:.6f}")
    print(f"mklrnn      {1000 * fused_seconds:7.1f} ms an update   loss {fused_losses[-1]:.6f}")
    print(f"Speed-up: {stock_seconds / fused_seconds:.1f}x. Largest difference in loss: {difference:.1e}.")


def main() -> None:
    options = char_lm.parse_arguments()
    text = char_lm.read_text(options.text, options.steps)
    char_lm.train(text, options)

    print(f"Rerunning the first {UPDATES} updates with the rewrite, and with it excluded...", flush=True)
    alphabet = sorted(set(text))
    windows = char_lm.batches(text, alphabet, options.steps, options.batch)
    compare(lambda mode: char_lm.Model(alphabet, options.hidden).trainer(mode), zip(windows))

    print("\nThe same for a translator with attention (examples/translator.py)...", flush=True)
    compare(
        lambda mode: translator.Translator(options.hidden).trainer(mode), translator.batches(options.batch)
    )


if __name__ == "__main__":
    main()
