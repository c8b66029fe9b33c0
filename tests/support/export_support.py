"""Exports a graph, and compares ONNX Runtime's results with Theano's."""

import importlib.util
import os
import sys

import numpy as np
import onnx
import theano
from rewrite_support import TOLERANCE, stock_function

import mklrnn

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def unlinked(inputs, outputs, optimizer="fast_run", **options):
    """Enough of a function to export. The export rewrites the graph itself, so none of that is done here."""
    function = theano.function(
        inputs, outputs, mode=theano.Mode("py", None), on_unused_input="ignore", **options
    )
    function.maker.mode = theano.Mode("py", optimizer)
    return function


def runner(model):
    import onnxruntime

    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [x.name for x in model.graph.input]
    return lambda *values: session.run(None, dict(zip(names, map(np.asarray, values), strict=True)))


def runners(model, in_openvino=True):
    """ONNX Runtime, and OpenVINO if it is installed."""
    yield runner(model)
    if in_openvino and importlib.util.find_spec("openvino"):
        # Or it would report its import to its makers.
        sys.modules.update(dict.fromkeys(["openvino.tools.ovc", "openvino_telemetry"]))
        import openvino

        core = openvino.Core()
        compiled = core.compile_model(
            core.read_model(model.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
        )
        yield lambda *values: list(map(np.array, compiled(list(values)).values()))


def operators(graph):
    """The names of those in a model, or in a graph and its subgraphs."""
    nodes = getattr(graph, "graph", graph).node
    assert not any(node.domain for node in nodes)
    inner = [name for node in nodes for a in node.attribute if a.HasField("g") for name in operators(a.g)]
    return [node.op_type for node in nodes] + inner


def assert_same(actual, expected):
    for i, (a, b) in enumerate(zip(actual, expected, strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"result {i}"
        if b.dtype.name in TOLERANCE:
            bound = TOLERANCE[b.dtype.name] * np.abs(b[np.isfinite(b)]).max(initial=0)
            np.testing.assert_allclose(a, b, rtol=0, atol=bound, err_msg=f"result {i}")
        else:
            np.testing.assert_array_equal(a, b, err_msg=f"result {i}")


def check(inputs, outputs, *calls, optimizer="fast_run", in_openvino=False):
    """Assert that the model gives, for the arguments of each call, what the graph does as it is written."""
    expected = stock_function(inputs, outputs)
    expected.maker.mode = theano.Mode("py", optimizer)
    model = mklrnn.to_onnx(expected)
    for run in runners(model, in_openvino):
        for values in calls:
            assert_same(run(*values), expected(*values))
    return model


def sprinkled(x, rng, count):
    """A copy with a NaN or an infinity at so many places."""
    x = x.copy()
    x.flat[rng.randint(x.size, size=count)] = rng.choice([np.nan, np.inf, -np.inf], count)
    return x
