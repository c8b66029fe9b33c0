"""`make demo`: run char_lm.py; then time it, and translator.py, with mklrnn's rewrites and without them."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import char_lm
import theano
import translator

from mklrnn.cli.timing import Rehearsal, measure

UPDATES = 12


def compare(trainer: Callable[[theano.Mode], Any], batches: Iterable[Any]) -> None:
    """`trainer` makes a new model, and compiles its update. It is timed as `run --check` would."""
    mode, batches = theano.compile.get_default_mode(), list(itertools.islice(batches, UPDATES))
    fused, stock = trainer(mode), trainer(mode.excluding("mklrnn"))
    losses = [(float(fused(*arguments)), float(stock(*arguments))) for arguments in batches]
    timing = measure(Rehearsal.of(fused, *batches[-1]), Rehearsal.of(stock, *batches[-1]))
    print(f"mklrnn      loss {losses[-1][0]:.6f}")
    print(f"stock scan  loss {losses[-1][1]:.6f}")
    print(f"Largest difference in loss: {max(abs(ours - theirs) for ours, theirs in losses):.1e}.")
    print(f"Speed-up of an update: {timing}.")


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
