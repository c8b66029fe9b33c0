"""Streaming: feed frames one at a time as they arrive, and serve several streams with one layer."""

import numpy as np
import theano
import theano.tensor as T

import mklrnn

FRAMES, FEATURES, HIDDEN = 50, 8, 32


def main() -> float:
    """Return the largest difference between the streamed outputs and those of whole sequences."""
    layer = mklrnn.layers.LSTM(FEATURES, HIDDEN, num_layers=2, stateful=True, seed=0)
    x = T.tensor3("x")
    run = theano.function([x], layer(x)[0])

    # Two callers, whose frames arrive in turn. Each has a state of its own.
    random = np.random.RandomState(0)
    streams = {name: random.randn(FRAMES, 1, FEATURES).astype(theano.config.floatX) for name in ("a", "b")}
    states = {name: layer.get_state() for name in streams}
    outputs: dict[str, list[np.ndarray]] = {name: [] for name in streams}
    for t in range(FRAMES):
        for name, frames in streams.items():
            layer.set_state(states[name])  # with a single stream, only the next line is needed
            outputs[name].append(run(frames[t : t + 1]))
            states[name] = layer.get_state()

    difference = 0.0
    for name, frames in streams.items():
        layer.reset_state()
        difference = max(difference, float(abs(run(frames) - np.concatenate(outputs[name])).max()))
    print(
        f"{FRAMES} frames of {len(streams)} streams, one a call: within {difference:.1e} of whole sequences"
    )
    return difference


if __name__ == "__main__":
    main()
