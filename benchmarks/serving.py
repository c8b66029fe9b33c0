"""What a call costs, and how many requests threads answer: `python -m benchmarks.serving [--threads N]`.

To compare the cost of a call with another checkout's, run this file with that one on the `PYTHONPATH`, and
with `--threads 1`.
"""

import argparse
import os
import time
import timeit
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import mklrnn  # isort: split

import theano
import theano.tensor as T


def seconds_of(function: Any, *arguments: Any, calls: int = 1000) -> float:
    return min(timeit.repeat(lambda: function(*arguments), number=calls, repeat=30)) / calls


def trivial_functions() -> Iterator[tuple[str, Any]]:
    x = T.fmatrix()
    yield "ordinary", theano.function([x], x.T)
    yield "with a borrowed output", theano.function([x], theano.Out(x.T, borrow=True))
    yield "frozen", mklrnn.freeze(theano.function([x], x.T))


def models() -> Iterator[tuple[str, Any, tuple[int, ...]]]:
    """Each with the shape of one row of a request."""
    random = np.random.default_rng(0)

    def weights(*shape: int) -> Any:
        return theano.shared(random.standard_normal(shape, "float32") / 20)

    frames, rows, images = T.ftensor3(), T.fmatrix(), T.ftensor4()
    with theano.change_flags(floatX="float32"):
        h = mklrnn.layers.LSTM(64, 128)(frames)[0]
    yield "LSTM", theano.function([frames], T.nnet.softmax(h[-1].dot(weights(128, 10)))), (1, 64)
    hidden = T.nnet.relu(T.nnet.relu(rows.dot(weights(256, 256))).dot(weights(256, 256)))
    yield "dense", theano.function([rows], T.nnet.softmax(hidden.dot(weights(256, 10)))), (256,)
    maps = T.nnet.relu(T.nnet.conv2d(images, weights(16, 3, 3, 3)))
    maps = T.nnet.relu(T.nnet.conv2d(maps, weights(32, 16, 3, 3)))
    yield "convolutional", theano.function([images], maps.mean((2, 3))), (3, 32, 32)


def request_of_a_millisecond(function: Any, row: tuple[int, ...]) -> Any:
    count = 8
    for _ in range(3):
        seconds = seconds_of(function, np.ones((count, *row), "float32"), calls=1)
        count = max(1, round(count * 1e-3 / seconds))
    return np.ones((count, *row), "float32")


def answers_a_second(function: Any, request: Any, threads: int, seconds: float) -> float:
    def serve(deadline: float) -> int:
        count = 0
        while time.perf_counter() < deadline:
            function(request)
            count += 1
        return count

    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        return sum(pool.map(serve, [start + seconds] * threads)) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    parser.add_argument("--threads", type=int, default=2, help="that send requests (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=0.5, help="of a trial (default: %(default)s)")
    options = parser.parse_args()
    os.environ["MKLRNN_NUM_THREADS"] = "1"  # for each call
    for name, function in trivial_functions():
        print(f"a call, {name}: {1e6 * seconds_of(function, np.ones((1, 1), 'float32')):.2f} µs")
    for name, function, row in models():
        frozen = mklrnn.freeze(function)
        request = request_of_a_millisecond(frozen, row)
        one, many = (
            max(answers_a_second(frozen, request, threads, options.seconds) for _ in range(4))
            for threads in (1, options.threads)
        )
        print(f"{name}: {one:.0f} answers a second in one thread, {many / one:.2f}x in {options.threads}")


if __name__ == "__main__":
    main()
