"""Sends the models of `random_models` through every way to ship, and compares with the function itself.

`python shipping.py FIRST LAST [freeze | export | openvino | server]` runs a range of seeds, each by its own
route or all by the one that is named. It prints those that fail, and how many went through each way.
"""

import contextlib
import copy
import gc
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import theano
from random_models import KINDS, Dense, Recurrent, Step
from rewrite_support import TOLERANCE, scans_in, sigmoid_as_compiled, theano_ops_in_python

import mklrnn
from mklrnn.ops.drawing import Drawing
from mklrnn.ops.frozen import constant_matrices, is_frozen
from mklrnn.ops.recurrence import CellOp
from mklrnn.outside.maps import Map

# How far a format may move a weight, as a share of the largest in its matrix. It covers the other side too.
ROUNDING = {"float32": 0, "float16": 2.0**-11, "bfloat16": 2.0**-8, "int8": 2.0**-7}
SIZES = [(3, 2), (1, 1), (6, 5)]  # steps and batch
SERVER_SIZES = [(2, 1), (7, 33), (130, 3)]  # it is warmed at the first


def route_of(seed):
    """Few seeds compile their own kernels, and those go on to a server."""
    return "server" if seed % 47 == 46 else ["freeze", "export", "freeze", "openvino"][seed % 4]


def kind_of(seed):
    return KINDS[seed % len(KINDS)]


def is_native(seed, route):
    """Whether its cells are compiled. Dense models have one kernel among them, and our layers a few."""
    return route == "server" or (route == "freeze" and kind_of(seed) in (Dense, Recurrent))


class Trial:
    """One model, its function, and the `ways` that it has been through."""

    def __init__(self, seed, route):
        self.random, self.route = np.random.default_rng(seed), route
        kind = kind_of(seed)
        is_double = route != "openvino" and self.chance(0.4 if kind is Step else 0.1)
        self.dtype = theano.config.floatX = "float64" if is_double else "float32"
        self.model = model = kind(seed, self.dtype, may_draw=route in ("freeze", "server"))
        self.ways = {kind.__name__}
        self.is_native = is_native(seed, route)
        # In Python a fused Elemwise raises for 0.0 ** -1, where its C code and NumPy give inf.
        mode = theano.Mode("vm", "fast_run").excluding("fusion")
        self.function = theano.function(
            model.inputs,
            model.outputs,
            mode=None if route == "server" else mode,
            updates=list(model.updates.items()),
            on_unused_input="ignore",
        )
        assert not scans_in(self.function), mklrnn.explain(self.function)
        updated = [given.variable for given in self.function.maker.inputs if given.update is not None]
        self.states = {state: state.get_value() for state in updated}
        sizes = SERVER_SIZES if route == "server" else SIZES
        self.requests = [model.request(self.random, *size) for size in sizes]
        if seed % 5 == 0 and route in ("freeze", "export"):
            self.add_an_empty_request(np.random.default_rng(seed))
        self.outputs = None
        if len(model.outputs) > 1 and self.chance(0.4):
            count = self.random.integers(1, len(model.outputs) + 1)
            self.outputs = self.random.permutation(len(model.outputs))[:count].tolist()
            self.ways.add("outputs=")
        if model.flags:
            self.ways.add("flags")
        self.format, self.precision = None, self.dtype
        if route in ("freeze", "server") and not model.is_wild and self.chance(0.75):
            self.format, self.precision = self.pick(list(ROUNDING)[not is_double :]), "float32"

    def chance(self, share):
        return self.random.uniform() < share

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def add_an_empty_request(self, random):
        """Of no steps or of no batch, if the function answers that."""
        request = self.model.request(random, *random.permutation([0, 2]))
        with contextlib.suppress(ValueError, IndexError, AssertionError, NotImplementedError):
            self.answers(self.function, [request])
            self.requests.insert(0, request)
            self.ways.add("empty")

    def spoil_the_last_request(self):
        """With a NaN or an infinity."""
        pairs = zip(self.model.inputs, self.requests[-1], strict=True)
        data = [value for x, value in pairs if x.name.startswith("data")]
        if data and not isinstance(self.model, Step):
            value = self.pick(data)
            value.flat[self.random.integers(value.size)] = self.pick([np.nan, np.inf, -np.inf])
            self.ways.add("not finite")

    def reset(self):
        for state, value in self.states.items():
            state.set_value(value)

    def answers(self, function, requests=None):
        """To each request in turn, in one list."""
        self.reset()
        results = [y for request in requests or self.requests for y in function(*request)]
        self.reset()
        return results

    def expected(self, requests=None):
        places = self.outputs or range(len(self.model.outputs))
        return self.answers(lambda *request: map(self.function(*request).__getitem__, places), requests)

    def disturbed(self):
        """The function's answers, with its weights and inputs moved as far as rounding may move them."""

        def moved(value, rounding=0.0):
            sizes = 8 * np.finfo(self.precision).eps * abs(value) + rounding * abs(
                value[np.isfinite(value)]
            ).max(initial=0)
            noise = np.nan_to_num(sizes, posinf=0) * self.random.uniform(-1, 1, value.shape)
            return (value + noise).astype(self.dtype)

        weights = {w: w.get_value() for w in self.model.params}
        for w, value in weights.items():
            w.set_value(moved(value, ROUNDING.get(self.format, 0) if value.ndim > 1 else 0))
        requests = [
            [
                moved(value) if x.name.startswith("data") else value
                for x, value in zip(self.model.inputs, each, strict=True)
            ]
            for each in self.requests
        ]
        results = self.expected(requests)
        for w, value in weights.items():
            w.set_value(value)
        return results

    def assert_right(self, answers, way):
        """They are the function's, or within three times as far off as rounding its arguments takes it.

        So the bound follows the model, which may magnify an error or have a threshold.
        """
        expected = self.expected()
        errors = np.array(list(map(self.error, answers, expected)))
        assert len(answers) == len(expected), way
        bounds = np.full(len(errors), TOLERANCE[self.precision])
        for _ in range(100):
            if (errors <= bounds).all():
                self.ways.add(way)
                return
            bounds = np.maximum(bounds, 3 * np.array(list(map(self.error, self.disturbed(), expected))))
        i = np.argmax(errors > bounds)
        raise AssertionError(
            f"{way}: answer {i} is off by {errors[i]:.2g}, and may be by {bounds[i]:.2g}:"
            f" {answers[i].shape} {answers[i].ravel()[:8]} for {expected[i].shape} {expected[i].ravel()[:8]}"
        )

    def error(self, actual, expected):
        """As a share of the largest value, or of 1: a saturated unit leaves only noise."""
        assert actual.dtype == expected.dtype
        if actual.shape != expected.shape:
            return np.inf
        if expected.dtype.kind != "f":
            return 0 if np.array_equal(actual, expected) else np.inf
        finite = np.isfinite(expected)
        if not (self.model.is_wild or np.array_equal(actual[~finite], expected[~finite], equal_nan=True)):
            return np.inf
        error = abs(actual[finite] - expected[finite]).max(initial=0) / abs(expected[finite]).max(initial=1)
        return np.inf if np.isnan(error) else error

    def source(self):
        """The function, or now and then a duplicate with the same answers."""
        if self.route == "server" or not self.chance(0.2):
            return self.function
        return self.duplicate(self.function, "function")

    def duplicate(self, function, title):
        way = self.pick(list(DUPLICATES))
        duplicate = DUPLICATES[way](function)
        assert duplicate is not function and duplicate.fn is not function.fn
        # Its states may be its own, which a call must not leave changed.
        for container, given in zip(duplicate.input_storage, duplicate.maker.inputs, strict=True):
            if given.update is not None:
                self.states[
                    theano.compile.SharedVariable(None, container.type, None, None, container=container)
                ] = copy.copy(container.data)
        for one, other in zip(self.answers(duplicate), self.answers(function), strict=True):
            np.testing.assert_array_equal(one, other, f"{way} of the {title}", strict=True)
        self.ways.add(f"{way} of the {title}")
        return duplicate

    def frozen(self):
        frozen = mklrnn.freeze(self.source(), weights=self.format, outputs=self.outputs)
        assert not scans_in(frozen) and all(given.update for given in frozen.maker.inputs if given.implicit)
        if not self.model.is_mixed and not any(flag.get_value() for flag in self.model.flags):
            assert all(state.name == "carried" for state in frozen.get_shared()), "a draw is left"
        products = {
            node: thunk
            for node, thunk in zip(frozen.fn.nodes, frozen.fn.thunks, strict=True)
            if isinstance(node.op, (CellOp, Drawing)) and constant_matrices(node)
        }
        assert products or not self.model.has_products or self.outputs
        for node, thunk in products.items():
            assert is_frozen(node) and self.precision in (y.dtype for y in node.inputs + node.outputs)
            assert getattr(node.op, "op", node.op).number_format == self.format
            assert hasattr(thunk, "cthunk") == self.is_native or isinstance(node.op, Drawing)
            self.ways |= {f"{self.format or self.dtype} in {'the kernels' if self.is_native else 'NumPy'}"}
        return frozen

    def freeze(self):
        if not self.format and self.chance(0.5):
            self.spoil_the_last_request()
        frozen = self.frozen()
        self.assert_right(self.answers(frozen), "freeze")
        duplicate = self.duplicate(frozen, "frozen function")
        if self.chance(0.15):
            self.assert_right(self.answers(mklrnn.freeze(duplicate)), "freeze again")

    def export(self):
        from export_support import operators, runners

        if self.chance(0.5) and self.route == "export":
            self.spoil_the_last_request()
        try:
            model = mklrnn.to_onnx(self.source(), outputs=self.outputs)
        except NotImplementedError as error:
            assert "ONNX has no gammaln" in str(error)  # the only special function of the random steps
            self.ways.add("refused")
            return
        if self.model.operator:
            assert self.model.operator in operators(model)
        self.ways |= {f"ONNX {name}" for name in {"LSTM", "GRU", "RNN", "Loop"} & set(operators(model))}
        count = len(self.outputs or self.model.outputs)
        in_openvino = self.route == "openvino" and self.model.suits_openvino
        for way, run in zip(["ONNX Runtime", "OpenVINO"], runners(model, in_openvino), strict=False):
            names = [x.name for x in model.graph.input[len(self.model.inputs) :]]
            states, answers = (
                [next(x for x in self.states if x.name == name).get_value() for name in names],
                [],
            )
            for request in self.requests:
                results = run(*request, *states)
                answers, states = answers + results[:count], results[count:]
            self.assert_right(answers, way)

    openvino = export


def _replica(function):
    """That on which a second thread's call runs."""
    return mklrnn.compat.repairs.threads._idle_replica(function)


DUPLICATES = {
    "copy": lambda function: function.copy(),
    "deepcopy": copy.deepcopy,
    "pickle": lambda function: pickle.loads(pickle.dumps(function)),
    "replica": _replica,
}


@contextlib.contextmanager
def settings(seed, route):
    """But on the way to a server, what needs a compiler for each model runs in Python."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(theano.change_flags(floatX="float32", on_opt_error="raise"))
        stack.enter_context(np.errstate(all="ignore"))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        if route != "server":
            stack.enter_context(sigmoid_as_compiled())
            stack.enter_context(theano_ops_in_python())
            for op in [Map] if is_native(seed, route) else [Map, CellOp]:
                stack.enter_context(mock.patch.object(op, "make_c_thunk", side_effect=NotImplementedError))
        yield


def ship(seed, route):
    """The ways that the seed's model has been through."""
    with settings(seed, route):
        trial = Trial(seed, route)
        getattr(trial, route)()
    return trial.ways


SERVER = """
import pickle, sys, mklrnn
results = []
for stored, requests in pickle.load(open("requests", "rb")):
    function = pickle.loads(stored)
    answers = [y for request in requests[: int(sys.argv[1])] for y in function(*request)]
    results.append((answers, type(function.fn).__name__, mklrnn.explain(function).fallbacks))
pickle.dump((results, bool(mklrnn.compat.build.no_compiler.adopted())), open("answers", "wb"))
"""


def serve(seeds):
    """One process warms the cache with one request for each model, and one with no compiler gets all."""
    trials, stored = [], []
    for seed in seeds:
        with settings(0, "server"):
            # Its own calls would fill the cache for other sizes, so they come last.
            trials.append(trial := Trial(seed, "server"))
            stored.append((pickle.dumps(trial.frozen()), trial.requests))
    flags = f"compiledir={theano.config.compiledir}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "requests").write_bytes(pickle.dumps(stored))
        for count, path in [(1, os.environ["PATH"]), (len(SERVER_SIZES), folder)]:
            command = [sys.executable, "-W", "ignore", "-c", SERVER, str(count)]
            subprocess.run(
                command, cwd=folder, env=os.environ | {"PATH": path, "THEANO_FLAGS": flags}, check=True
            )
        results, had_no_compiler = pickle.loads(Path(folder, "answers").read_bytes())
    assert had_no_compiler
    for trial, (answers, machine, fallbacks) in zip(trials, results, strict=True):
        with settings(0, "server"):
            assert (machine, fallbacks) == ("CVM", ())
            trial.assert_right(answers, "no compiler")
    return [trial.ways for trial in trials]


def main(first, last, route=None):
    gc.set_threshold(100_000)  # Theano makes many small objects
    routes, counts = {seed: route or route_of(seed) for seed in range(int(first), int(last))}, Counter()
    served = [seed for seed in routes if routes[seed] == "server"]
    jobs = [([seed], lambda seeds: [ship(*seeds, routes[seeds[0]])]) for seed in routes if seed not in served]
    jobs += [(served[i : i + 5], serve) for i in range(0, len(served), 5)]
    for seeds, job in jobs:
        try:
            counts.update(way for ways in job(seeds) for way in ("all", *ways))
        except Exception as error:
            print(
                *seeds, routes[seeds[0]], type(error).__name__, " ".join(str(error).split())[:300], flush=True
            )
    print(dict(sorted(counts.items())), f"in {time.process_time():.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
