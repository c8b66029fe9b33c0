"""Random scans within scans, whose steps read the states and the sequences of all the scans around them."""

import numpy as np
import theano
import theano.tensor as T

STEPS, ROWS, WIDTH, WORDS = 3, 4, 3, 5


def random_nest(seed):
    """The inputs, their values and the outputs."""
    rng = np.random.default_rng(seed)
    state = [(WIDTH,), (2, WIDTH), (2, WIDTH), (1, WIDTH)][rng.integers(4)]
    shapes = {"text": (STEPS, ROWS, *state), "first": state, "U": (WIDTH, WIDTH), "table": (WORDS, WIDTH)}
    values = {name: rng.normal(size=shape) / 2 for name, shape in shapes.items()}
    values |= {"lengths": rng.integers(2, ROWS + 1, STEPS), "words": rng.integers(WORDS, size=(STEPS, ROWS))}
    inputs = [T.TensorType(x.dtype.name, [False] * x.ndim)(name) for name, x in values.items()]
    text, first, U, table, lengths, words = inputs

    def one_of(*options):
        return options[rng.integers(len(options))]

    def mixed(known, *needed):
        a, b = sum(needed[1:], needed[0]), one_of(*known)
        return one_of(
            lambda: T.tanh(a.dot(U) + b),
            lambda: T.sin(a) * T.nnet.sigmoid(b.dot(U.T)),
            lambda: T.tanh(T.concatenate([a, b], a.ndim - 1).dot(T.concatenate([U, U.T])) + U[0]),
            lambda: T.switch(a > b, a, b / 2),
            lambda: T.tanh(a - b.mean(0)),
            lambda: a / T.sqrt(1 + T.sqr(a * b).sum(-1, keepdims=True)),
            lambda: T.tanh(theano.gradient.grad_clip(a, -0.3, 0.3) + b),
        )()

    def nest(known, rows, n, indices, depth):
        """What an inner scan gives: its history, and a value like the state."""
        form = one_of("whole", "whole", "cut", "counted", "until", "taps", "map", "lookup")
        cut = slice(n if form == "cut" or (form == "lookup" and rng.integers(2)) else None)
        sequence = table[indices[cut]] if form == "lookup" else rows[cut]
        has_inner = depth > 1 and rng.integers(3) == 0
        initial = {"taps": [{"initial": rows[:2] * known[0], "taps": [-2, -1]}], "map": [None]}.get(
            form, [known[0], one_of(*known)][: one_of(1, 2)]
        )

        def step(x, *given):
            states, passed = given[: -len(known)] or given[:1], given[-len(known) :]
            own = [*passed, states[0] + x]
            if has_inner:
                own.append(nest(own[::-1], rows, n, indices, depth - 1)[1])
            new = [mixed(own, own[-1], *states), mixed(own, states[-1])][: len(initial)]
            return (new, theano.scan_module.until(new[0].flatten()[0] > 0.2)) if form == "until" else new

        backwards = form != "until" and bool(rng.integers(2))
        steps = n if form == "counted" else None
        found, _ = theano.scan(
            step, sequence, initial, known, n_steps=steps, go_backwards=backwards, return_list=True
        )
        history = one_of(*found)
        summary = one_of(lambda: history[-1], lambda: history[0], lambda: history.mean(0))() + found[0][-1]
        return (history if form in ("whole", "taps", "map") else rows), summary

    def step(rows, n, indices, above, context):
        history, summary = nest([context, rows[0]], one_of(rows, rows + above), n, indices, 2)
        if rng.integers(3) == 0:
            summary += nest([summary, rows[1]], history, n, indices, 1)[1]
        return T.tanh(history), mixed([context], summary)

    outputs, _ = theano.scan(step, [text, lengths, words], [text[0], first])
    return inputs, list(values.values()), outputs
