"""`make demo`: run char_lm.py, then the same few updates with mklrnn's rewrite and without it."""

import argparse
import itertools
import statistics
import time

import char_lm
import theano

UPDATES = 12


def rerun(text: str, options: argparse.Namespace, mode: theano.Mode) -> tuple[list[float], float]:
    """Train a new model for a few updates. Return their losses, and the median seconds that one took."""
    alphabet = sorted(set(text))
    update = char_lm.Model(alphabet, options.hidden).trainer(mode)
    losses, seconds = [], []
    for windows in itertools.islice(char_lm.batches(text, alphabet, options.steps, options.batch), UPDATES):
        start = time.perf_counter()
        losses.append(float(update(windows)))
        seconds.append(time.perf_counter() - start)
    return losses, statistics.median(seconds)


def main() -> None:
    options = char_lm.parse_arguments()
    text = char_lm.read_text(options.text, options.steps)
    char_lm.train(text, options)

    print(f"Rerunning the first {UPDATES} updates with the rewrite, and with it excluded...", flush=True)
    mode = theano.compile.get_default_mode()
    fused_losses, fused_seconds = rerun(text, options, mode)
    stock_losses, stock_seconds = rerun(text, options, mode.excluding("mklrnn"))
    difference = max(abs(fused - stock) for fused, stock in zip(fused_losses, stock_losses, strict=True))
    print(f"stock scan  {1000 * stock_seconds:7.1f} ms an update   loss {stock_losses[-1]:.6f}")
    print(f"mklrnn      {1000 * fused_seconds:7.1f} ms an update   loss {fused_losses[-1]:.6f}")
    print(f"Speed-up: {stock_seconds / fused_seconds:.1f}x. Largest difference in loss: {difference:.1e}.")


if __name__ == "__main__":
    main()
