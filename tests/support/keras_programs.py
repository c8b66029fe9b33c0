"""What a user does with any release of Keras. Run as a script, so that each release has a process."""

import os
import pickle
import sys
import tempfile

import numpy as np
import theano
from numpy.testing import assert_allclose, assert_array_equal
from rewrite_support import scans_in, theano_ops_in_python

import mklrnn

WORDS = np.array([[1, 2, 3, 0], [4, 5, 1, 2], [3, 0, 0, 0]], "int32")
TARGETS = np.array([[0.5], [-0.5], [0.2]], "float32")


def build(keras):
    np.random.seed(0)
    layers = keras.layers
    return keras.models.Sequential(
        [
            layers.Embedding(6, 3, mask_zero=True, input_length=4, name="wörter"),
            layers.GRU(2, return_sequences=True),
            layers.LSTM(1),
            layers.Lambda(lambda x: 2 * x, output_shape=(1,)),
        ]
    )


def trains_fused_to_stocks_numbers(keras):
    def trained(**options):
        model = build(keras)
        model.compile("rmsprop", "mse", **options)
        model.fit(WORDS, TARGETS, 3, 3, verbose=0, shuffle=False)
        inner = model if getattr(model, "train_function", None) else model.model
        return model, inner.train_function.function

    model, function = trained()
    stock, stock_function = trained(mode=theano.compile.get_default_mode().excluding("mklrnn"))
    assert scans_in(stock_function) and not scans_in(function), mklrnn.explain(function)
    for actual, expected in zip(model.get_weights(), stock.get_weights(), strict=True):
        assert_allclose(actual, expected, atol=1e-5)
    return model


def loads_what_it_saved(keras, model, folder):
    whole, weights = os.path.join(folder, "model.h5"), os.path.join(folder, "weights.h5")
    model.save(whole)
    model.save_weights(weights)
    loaded = keras.models.load_model(whole)
    from_yaml = keras.models.model_from_yaml(model.to_yaml())
    from_yaml.load_weights(weights)
    from_json = keras.models.model_from_json(model.to_json())
    from_json.load_weights(weights, by_name=True)
    for copy in loaded, from_yaml, from_json:
        for actual, expected in zip(copy.get_weights(), model.get_weights(), strict=True):
            assert_array_equal(actual, expected)
    assert [scan.fused for scan in mklrnn.explain(from_json)] == [True, True]
    # The second loss depends on the optimizer's state too.
    for _ in range(2):
        assert_allclose(loaded.train_on_batch(WORDS, TARGETS), model.train_on_batch(WORDS, TARGETS), 1e-6)


def reads_local_datasets(keras, folder):
    from keras.datasets import imdb, reuters

    texts, labels = np.array([[4, 5], [6], [7, 8, 9], [4]], object), np.arange(4)
    path = os.path.join(folder, "texts")
    with open(path, "wb") as file:
        if first := keras.__version__.startswith("1."):
            pickle.dump([(list(texts), list(labels)) for _ in range(2)], file)
        else:
            np.savez(file, x_train=texts, y_train=labels, x_test=texts, y_test=labels, x=texts, y=labels)
    for dataset, options in [(imdb, {}), (reuters, {"test_split": 0})][: 1 if first else 2]:
        dataset.get_file = lambda *_, **__: path  # Keras would download a file whose hash differs.
        (x, y), _ = dataset.load_data(start_char=1, index_from=3, oov_char=2, **options)
        assert [len(x[i]) for i in np.argsort(y)] == [3, 2, 4, 2]


def stores_for_later_releases(model):
    model.save("stored.h5")
    np.save("stored.npy", model.predict(WORDS))


def main():
    import keras

    assert keras.__version__ == sys.argv[1] and keras.backend.backend() == "theano"
    with theano_ops_in_python(), tempfile.TemporaryDirectory() as folder:
        model = trains_fused_to_stocks_numbers(keras)
        stores_for_later_releases(model)
        loads_what_it_saved(keras, model, folder)
        reads_local_datasets(keras, folder)


if __name__ == "__main__":
    main()
