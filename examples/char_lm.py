"""Train a character language model: an LSTM written with theano.scan.

This is ordinary Theano. Delete `import mklrnn` and it gives the same results, more slowly.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import theano
import theano.tensor as T
from tqdm import tqdm

import mklrnn  # noqa: F401

EMBEDDING = 64


def read_text(path: Path | None, steps: int) -> str:
    """Return the text to learn, with Unix line ends, or exit with the reason why it cannot be used."""
    try:
        text = path.read_text("utf-8-sig") if path else "\n".join(topics.values())
    except OSError as error:
        sys.exit(f"{path}: {error.strerror}")
    except UnicodeDecodeError:
        sys.exit(f"{path}: this is not UTF-8 text; save the file as UTF-8")
    if "\0" in text:
        sys.exit(f"{path}: this has NUL characters, as UTF-16 does; save the file as UTF-8, without them")
    if not text:
        sys.exit(f"{path}: the file is empty")
    if len(text) <= steps:
        sys.exit(f"{path or 'the default text'}: only {len(text)} characters; training needs {steps + 1}")
    return text


def batches(text: str, alphabet: list[str], steps: int, batch: int) -> Iterator[np.ndarray]:
    """Yield random windows of the text without end, as (steps + 1, batch) indices into the alphabet."""
    index = {character: code for code, character in enumerate(alphabet)}
    codes = np.array([index[character] for character in text], "int32")
    random = np.random.default_rng(0)
    while True:
        yield codes[np.arange(steps + 1)[:, None] + random.integers(len(codes) - steps, size=batch)]


def adam(loss: Any, params: list[Any], rate: float = 5e-3) -> list[tuple[Any, Any]]:
    """The updates of one step of Adam."""
    count = theano.shared(np.float32(1))
    decay, square_decay = np.float32(0.9), np.float32(0.99)
    size = np.float32(rate) * T.sqrt(1 - square_decay**count) / (1 - decay**count)
    updates = [(count, count + 1)]
    for param, grad in zip(params, T.grad(loss, params), strict=True):
        mean, square = (theano.shared(np.zeros_like(param.get_value())) for _ in range(2))
        new_mean = mean + np.float32(1 - decay) * (grad - mean)
        new_square = square + np.float32(1 - square_decay) * (grad**2 - square)
        change = size * new_mean / (T.sqrt(new_square) + np.float32(1e-8))
        updates += [(mean, new_mean), (square, new_square), (param, param - change)]
    return updates


class Model:
    """An embedding, one LSTM layer and a softmax over the alphabet, in float32."""

    def __init__(self, alphabet: list[str], hidden: int) -> None:
        random = np.random.default_rng(0)

        def weights(scale: float, *shape: int) -> Any:
            return theano.shared((scale * random.standard_normal(shape)).astype("float32"))

        self.alphabet, self.hidden = alphabet, hidden
        self.embedding = weights(1, len(alphabet), EMBEDDING)
        self.wx = weights(EMBEDDING**-0.5, EMBEDDING, 4 * hidden)
        self.wh = weights(hidden**-0.5, hidden, 4 * hidden)
        self.b = weights(0, 4 * hidden)
        self.w_out = weights(hidden**-0.5, hidden, len(alphabet))
        self.b_out = weights(0, len(alphabet))

    def step(self, x: Any, h: Any, c: Any) -> tuple[Any, Any]:
        """x (batch, EMBEDDING) and the states h and c (batch, hidden), to the next h and c."""
        gates = T.dot(x, self.wx) + T.dot(h, self.wh) + self.b
        i, f, g, o = (gates[:, k * self.hidden : (k + 1) * self.hidden] for k in range(4))
        c = T.nnet.sigmoid(f) * c + T.nnet.sigmoid(i) * T.tanh(g)
        return T.nnet.sigmoid(o) * T.tanh(c), c

    def predict(self, h: Any) -> Any:
        """The probabilities of the next character, a row for each row of h."""
        return T.nnet.softmax(T.dot(h, self.w_out) + self.b_out)

    def loss(self, windows: Any) -> Any:
        """In nats a character, for a batch of windows."""
        inputs, targets = windows[:-1], windows[1:]
        zeros = T.zeros((windows.shape[1], self.hidden), "float32")
        (h, _), _ = theano.scan(self.step, sequences=self.embedding[inputs], outputs_info=[zeros, zeros])
        probabilities = self.predict(h.reshape((-1, self.hidden)))
        return T.nnet.categorical_crossentropy(probabilities, targets.flatten()).mean()

    def trainer(self, mode: Any = None) -> Callable[[np.ndarray], np.ndarray]:
        """Compile one update: it takes a batch of windows, and returns their loss."""
        windows = T.imatrix("windows")
        loss = self.loss(windows)
        params = [self.embedding, self.wx, self.wh, self.b, self.w_out, self.b_out]
        return theano.function([windows], loss, updates=adam(loss, params), mode=mode)

    def sample(self, first: str, length: int, temperature: float = 0.6) -> str:
        """Write text, a character at a time."""
        code, old_h, old_c = T.ivector("code"), T.fmatrix("h"), T.fmatrix("c")
        new_h, new_c = self.step(self.embedding[code], old_h, old_c)
        advance = theano.function([code, old_h, old_c], [self.predict(new_h), new_h, new_c])

        random = np.random.default_rng(0)
        h = c = np.zeros((1, self.hidden), "float32")
        codes = [self.alphabet.index(first)]
        while len(codes) < length:
            probabilities, h, c = advance(codes[-1:], h, c)
            odds = probabilities[0].astype("float64") ** (1 / temperature)
            codes.append(int(random.choice(len(odds), p=odds / odds.sum())))
        return "".join(self.alphabet[code] for code in codes)


def positive(value: str) -> int:
    if int(value) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {value}")
    return int(value)


def parse_arguments(
    about: str = "Train a character language model, and sample from it.",
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("text", nargs="?", type=Path, help="a text file (default: Python's own help topics)")
    parser.add_argument("--updates", type=positive, default=500, help="default: %(default)s")
    parser.add_argument(
        "--hidden", type=positive, default=256, help="the LSTM's width (default: %(default)s)"
    )
    parser.add_argument(
        "--steps", type=positive, default=60, help="characters a window (default: %(default)s)"
    )
    parser.add_argument("--batch", type=positive, default=32, help="windows an update (default: %(default)s)")
    return parser.parse_args()


def train(text: str, options: argparse.Namespace) -> None:
    """Train on the text, showing the loss as it falls, and print a sample."""
    alphabet = sorted(set(text))
    print(f"Learning {len(text):,} characters, {len(alphabet)} of them distinct.")
    print("Compiling (the first run takes longest)...", flush=True)
    model = Model(alphabet, options.hidden)
    update = model.trainer()

    windows = batches(text, alphabet, options.steps, options.batch)
    losses = []
    # disable=None: no bar where the output goes to a file.
    with tqdm(range(1, options.updates + 1), unit="update", leave=False, disable=None) as progress:
        for done in progress:
            losses.append(float(update(next(windows))))
            progress.set_postfix_str(f"loss {losses[-1]:.3f}", refresh=False)
            if done in (1, options.updates) or done % max(options.updates // 10, 1) == 0:
                progress.write(f"update {done:5}   loss {np.mean(losses):.3f}")
                losses.clear()

    sample = model.sample(text[0], 400)
    encoding = sys.stdout.encoding
    print(f"\nA sample:\n\n{sample.encode(encoding, 'replace').decode(encoding)}\n")


if __name__ == "__main__":
    arguments = parse_arguments()
    train(read_text(arguments.text, arguments.steps), arguments)
