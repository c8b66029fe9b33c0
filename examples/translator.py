"""Translate dates, from "7 march 1984" to "1984-03-07": a GRU encoder, attention and beam search.

This is ordinary Theano. Delete `import mklrnn` and it gives the same results, more slowly.
"""

import argparse
import datetime
import string
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import theano
import theano.tensor as T
from char_lm import adam, positive

import mklrnn

END, LONGEST = ".", 20
ALPHABET = END + " ,-/" + string.digits + string.ascii_lowercase
FORMATS = ("%d %B %Y", "%B %d, %Y", "%a %d %b %Y", "%m/%d/%Y", "%A, %d %B %Y")


def encode(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Codes and a mask, both (longest + 1, batch). Each text gets an end mark."""
    length = max(map(len, texts)) + 1
    codes = [[ALPHABET.index(letter) for letter in text.ljust(length, END)] for text in texts]
    mask = np.arange(length)[:, None] <= [len(text) for text in texts]
    return np.array(codes).T, mask.astype("float32")


def decode(codes: np.ndarray) -> str:
    return "".join(ALPHABET[code] for code in codes).partition(END)[0]


def dates(batch: int, seed: int = 0) -> Iterator[tuple[list[str], list[str]]]:
    """Yield sources and their translations without end."""
    random = np.random.default_rng(seed)
    while True:
        days = [
            datetime.date(1900, 1, 1) + datetime.timedelta(int(n))
            for n in random.integers(70_000, size=batch)
        ]
        yield (
            [day.strftime(random.choice(FORMATS)).lower() for day in days],
            [day.isoformat() for day in days],
        )


class Translator:
    def __init__(self, hidden: int) -> None:
        random = np.random.default_rng(0)
        self.hidden, self.params = hidden, []

        def weights(*shape: int, scale: float | None = None) -> Any:
            values = (scale or shape[0] ** -0.5) * random.standard_normal(shape)
            self.params.append(theano.shared(values.astype("float32")))
            return self.params[-1]

        self.embeddings = [weights(len(ALPHABET), 3 * hidden, scale=0.5) for _ in range(3)]
        self.recurrent = [weights(hidden, 3 * hidden) for _ in range(3)]
        self.keys, self.query, self.score = (
            weights(2 * hidden, hidden),
            weights(hidden, hidden),
            weights(hidden),
        )
        self.feed, self.out = weights(2 * hidden, 3 * hidden), weights(hidden, len(ALPHABET))

    def gru(self, x: Any, h: Any, recurrent: Any) -> Any:
        n, hu = self.hidden, T.dot(h, recurrent)
        reset, keep = (T.nnet.sigmoid(x[:, k : k + n] + hu[:, k : k + n]) for k in (0, n))
        return keep * h + (1 - keep) * T.tanh(x[:, 2 * n :] + reset * hu[:, 2 * n :])

    def decoder(self, source: Any, mask: Any) -> tuple[Callable[[Any, Any], tuple[Any, Any]], Any, Any]:
        """Read the source both ways. Return a step, from a letter and a state to the next state and the odds
        of the next letter; and the first letter and state."""
        zeros = T.zeros((source.shape[1], self.hidden), "float32")

        def read(side: int, order: slice) -> Any:
            def step(x: Any, real: Any, h: Any) -> Any:
                return T.switch(real[:, None], self.gru(x, h, self.recurrent[side]), h)

            return theano.scan(step, [self.embeddings[side][source[order]], mask[order]], zeros)[0][order]

        context = T.concatenate([read(0, slice(None)), read(1, slice(None, None, -1))], axis=2)
        keys = T.dot(context, self.keys)

        def step(letter: Any, h: Any) -> tuple[Any, Any]:
            weights = T.exp(T.dot(T.tanh(keys + T.dot(h, self.query)), self.score)) * mask
            seen = (context * (weights / weights.sum(0))[:, :, None]).sum(0)
            h = self.gru(self.embeddings[2][letter] + T.dot(seen, self.feed), h, self.recurrent[2])
            return h, T.nnet.softmax(T.dot(h, self.out))

        return step, T.zeros_like(source[0]), zeros

    def trainer(self, mode: Any = None) -> Any:
        """Compile one update: (source, its mask, target) to the loss in nats a letter."""
        source, mask, target = T.lmatrix("source"), T.fmatrix("mask"), T.lmatrix("target")
        step, first, h0 = self.decoder(source, mask)

        def taught(letter: Any, following: Any, h: Any) -> tuple[Any, Any]:
            h, odds = step(letter, h)
            return h, T.nnet.categorical_crossentropy(odds, following)

        (_, losses), _ = theano.scan(
            taught, [T.concatenate([first[None, :], target[:-1]]), target], [h0, None]
        )
        loss = losses.mean()
        return theano.function([source, mask, target], loss, updates=adam(loss, self.params), mode=mode)

    def translate(self, texts: list[str]) -> list[str]:
        """Feed each step's likeliest letter to the next, until every text has ended."""
        source, mask = T.lmatrix("source"), T.fmatrix("mask")
        step, first, h0 = self.decoder(source, mask)

        def greedy(letter: Any, h: Any, ended: Any) -> Any:
            h, odds = step(letter, h)
            letter = odds.argmax(axis=1)
            ended = ended | T.eq(letter, ALPHABET.index(END))
            return (letter, h, ended), theano.scan_module.until(ended.all())

        (letters, _, _), _ = theano.scan(
            greedy, outputs_info=[first, h0, T.neq(first, first)], n_steps=LONGEST
        )
        codes = theano.function([source, mask], letters)(*encode(texts))
        return [decode(row) for row in codes.T]

    def searcher(self, width: int, mode: Any = None) -> Any:
        """Compile a beam search: one text's codes to its `width` likeliest translations and their log odds.

        The search is one scan, so `mklrnn.freeze` and `mklrnn.to_onnx` take all of it.
        """
        source, letters = T.lvector("source"), len(ALPHABET)
        copies = T.alloc(source[:, None], source.shape[0], width)
        step, first, h0 = self.decoder(copies, T.ones_like(copies, "float32"))
        only_end = np.where(np.array(list(ALPHABET)) == END, 0, -np.inf).astype("float32")

        def extend(t: Any, letter: Any, h: Any, scores: Any, texts: Any) -> Any:
            h, odds = step(letter, h)
            ended = T.eq(letter, ALPHABET.index(END)) & (t > 0)
            totals = (scores[:, None] + T.switch(ended[:, None], only_end, T.log(odds))).flatten()
            best = T.argsort(-totals)[:width]
            parents, letter = best // letters, best % letters
            texts = T.set_subtensor(texts[parents][:, t], letter)
            all_ended = T.eq(letter, ALPHABET.index(END)).all()
            return (letter, h[parents], totals[best], texts), theano.scan_module.until(all_ended)

        # All beams begin alike, so only one of them counts at first.
        scores = T.switch(T.arange(width), -np.inf, 0).astype("float32")
        states = [first, h0, T.unbroadcast(scores, 0), T.zeros((h0.shape[0], LONGEST), "int64")]
        (_, _, scores, texts), _ = theano.scan(extend, T.arange(LONGEST), states)
        return theano.function([source], [texts[-1], scores[-1]], mode=mode)


def batches(batch: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    return ((*encode(sources), encode(targets)[0]) for sources, targets in dates(batch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--updates", type=positive, default=600, help="default: %(default)s")
    parser.add_argument("--hidden", type=positive, default=64, help="default: %(default)s")
    options = parser.parse_args()

    model = Translator(options.hidden)
    update = model.trainer()
    print(mklrnn.explain(update))
    for done, batch in zip(range(1, options.updates + 1), batches(32), strict=False):
        loss = update(*batch)
        if done % 100 == 0:
            print(f"update {done:5}   loss {loss:.3f}", flush=True)

    sources, targets = next(dates(200, seed=1))
    guesses = model.translate(sources)
    for source, guess in zip(sources[:5], guesses, strict=False):
        print(f"{source:32}{guess}")
    search = mklrnn.freeze(model.searcher(3))
    print(f"A beam search for {sources[0]!r}:")
    for codes, score in zip(*search(encode(sources[:1])[0][:, 0]), strict=True):
        print(f"{np.exp(score):10.1%}  {decode(codes)}")
    print(f"{np.mean(np.array(guesses) == targets):.0%} of {len(sources)} new dates are right.")


if __name__ == "__main__":
    main()
