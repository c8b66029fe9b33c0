"""A Lasagne tagger, from training to ONNX Runtime. It marks each word that is larger than the next one.

Needs `pip install 'mklrnn[onnx]' onnxruntime`. `serve` uses nothing but the file and ONNX Runtime.
"""

import argparse

import lasagne
import numpy as np
import onnx
import onnxruntime
import theano
import theano.tensor as T
from lasagne import layers

import mklrnn

theano.config.floatX = "float32"
WORDS = 6


def make_batch(random: np.random.Generator, batch: int, steps: int) -> list[np.ndarray]:
    """Words, a mask and tags, each (batch, steps)."""
    mask = np.arange(steps) < random.integers(2, steps + 1, (batch, 1))
    words = random.integers(1, WORDS, (batch, steps)) * mask
    tags = words > np.pad(words[:, 1:], [(0, 0), (0, 1)])
    return [words.astype("int32"), mask.astype("float32"), tags.astype("int32")]


def build(words: T.TensorVariable, mask: T.TensorVariable, hidden: int) -> layers.Layer:
    """The probability of each tag, with a row for each word."""
    network = layers.EmbeddingLayer(layers.InputLayer((None, None), words), WORDS, hidden)
    network = layers.LSTMLayer(
        network, hidden, mask_input=layers.InputLayer((None, None), mask), backwards=True
    )
    network = layers.DropoutLayer(layers.ReshapeLayer(network, (-1, hidden)), 0.1)
    return layers.DenseLayer(network, 2, nonlinearity=lasagne.nonlinearities.softmax)


def serve(path: str, words: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return onnxruntime.InferenceSession(path).run(["probabilities"], {"words": words, "mask": mask})[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--updates", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--hidden", type=int, default=32, help="the LSTM's width (default: %(default)s)")
    parser.add_argument("--output", default="tagger.onnx", help="the file to write (default: %(default)s)")
    options = parser.parse_args()

    np.random.seed(0)
    words, mask, tags = T.imatrix("words"), T.matrix("mask"), T.imatrix("tags")
    network = build(words, mask, options.hidden)
    losses = lasagne.objectives.categorical_crossentropy(layers.get_output(network), tags.flatten())
    loss = (losses * mask.flatten()).sum() / mask.sum()
    updates = lasagne.updates.adam(loss, layers.get_all_params(network, trainable=True), learning_rate=0.03)
    print("Compiling (the first run takes longest)...", flush=True)
    train = theano.function([words, mask, tags], loss, updates=updates)
    random = np.random.default_rng(0)
    for _ in range(options.updates):
        train(*make_batch(random, 16, 6))

    # Dropout draws random numbers, so it is the deterministic graph that is exported.
    probabilities = layers.get_output(network, deterministic=True).reshape(
        (words.shape[0], words.shape[1], 2)
    )
    probabilities.name = "probabilities"
    predict = theano.function([words, mask], probabilities)
    onnx.save(mklrnn.to_onnx(predict), options.output)

    # The model takes any length and any batch size.
    new_words, new_mask, new_tags = make_batch(random, 50, 15)
    served = serve(options.output, new_words, new_mask)
    print(f"Wrote {options.output}")
    print(f"Accuracy in ONNX Runtime: {(served.argmax(2) == new_tags)[new_mask == 1].mean():.3f}")
    print(f"Largest difference from Theano: {np.abs(served - predict(new_words, new_mask)).max():.1e}")


if __name__ == "__main__":
    main()
