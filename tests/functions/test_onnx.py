"""The functions compute ONNX's RNN, GRU and LSTM: its own cases, and random ones against ONNX Runtime."""

import importlib

import numpy as np
import onnx
import onnxruntime
import pytest
import theano
import theano.tensor as T
from api_support import assert_close, only_our_ops_compile, randoms  # noqa: F401

import mklrnn

INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
OUTPUTS = ("Y", "Y_h", "Y_c")
# operator: (function, the keywords that take its activations, its order of the gates)
OPERATORS = {
    "RNN": (mklrnn.simple_rnn, ["activation"], None),
    "GRU": (mklrnn.gru, ["gate_activation", "candidate_activation"], "zrn"),
    "LSTM": (mklrnn.lstm, ["gate_activation", "candidate_activation", "cell_activation"], "iofg"),
}
# ONNX's name: (ours, an alpha and a beta to try)
ACTIVATIONS = {
    "Relu": ("relu",),
    "Tanh": ("tanh",),
    "Sigmoid": ("sigmoid",),
    "Affine": ("affine", 0.25, 0.125),
    "LeakyRelu": ("leaky_relu", 0.25),
    "ThresholdedRelu": ("thresholded_relu", 0.25),
    "ScaledTanh": ("scaled_tanh", 1.5, 0.75),
    "HardSigmoid": ("hard_sigmoid", 0.375, 0.25),
    "Elu": ("elu", 0.5),
    "Softsign": ("softsign",),
    "Softplus": ("softplus",),
}


def run_node(node, values):
    """The outputs of an ONNX node for its `values`, which are those of the inputs that it names."""
    function, keywords, gate_order = OPERATORS[node.op_type]
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    arrays = dict(
        zip([role for role, name in zip(INPUTS, node.input, strict=False) if name], values, strict=True)
    )
    batch_first = attributes.get("layout")
    if batch_first:
        arrays |= {n: arrays[n].swapaxes(0, 1) for n in ("X", "initial_h", "initial_c") if n in arrays}
    alphas, betas = (iter(attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta"))
    activations = iter(attributes.get("activations", ()))
    directions = {b"forward": [False], b"reverse": [True], b"bidirectional": [False, True]}

    results = []
    for d, reverse in enumerate(directions[attributes.get("direction", b"forward")]):
        options = {"gate_order": gate_order} if gate_order else {}
        for keyword, name in zip(keywords, activations, strict=False):
            ours, *parameters = ACTIVATIONS[name.decode()]
            options[keyword] = (ours, *map(next, (alphas, betas)[: len(parameters)]))
        if "B" in arrays:
            options["b"], options["recurrent_bias"] = np.split(arrays["B"][d], 2)
        if "P" in arrays:
            options["peepholes"] = arrays["P"][d].reshape(3, -1)[[0, 2, 1]]
        options |= {f"{s}0": arrays[f"initial_{s}"][d] for s in "hc" if f"initial_{s}" in arrays}
        if node.op_type == "GRU":
            options["reset_before"] = not attributes.get("linear_before_reset")
        if attributes.get("input_forget"):
            options["coupled_gates"] = True
        options |= {"lengths": arrays.get("sequence_lens"), "clip_preactivations": attributes.get("clip")}
        results.append(function(arrays["X"], arrays["W"][d].T, arrays["R"][d].T, reverse=reverse, **options))

    h, *others = (T.stack(list(parts)) for parts in zip(*results, strict=True))
    outputs = [h.dimshuffle(1, 0, 2, 3), others[0], others[-1]]
    if batch_first:
        outputs = [h.dimshuffle(2, 1, 0, 3), *(last.dimshuffle(1, 0, 2) for last in outputs[1:])]
    return theano.function([], [out for out, name in zip(outputs, node.output, strict=False) if name])()


def shipped_cases():
    # Importing a module registers its cases. `collect_testcases` would build those of every operator.
    package = importlib.import_module("onnx.backend.test.case.node")
    for operator in OPERATORS:
        importlib.import_module(f"{package.__name__}.{operator.lower()}")
    return [case for case in package._NodeTestCases if case.model.graph.node[0].op_type in OPERATORS]


SHIPPED = shipped_cases()


def test_onnx_ships_cases_for_each_operator():
    assert {case.model.graph.node[0].op_type for case in SHIPPED} == set(OPERATORS)


@pytest.mark.parametrize("case", SHIPPED, ids=lambda case: case.name)
def test_shipped_case(case, engine):
    ((inputs, outputs),) = case.data_sets
    assert_close(run_node(case.model.graph.node[0], inputs), outputs, "float32")


def run_onnxruntime(node, arrays):
    helper = onnx.helper
    types = {name: helper.np_dtype_to_tensor_dtype(a.dtype) for name, a in arrays.items()}
    inputs = [helper.make_tensor_value_info(name, types[name], a.shape) for name, a in arrays.items()]
    outputs = [helper.make_tensor_value_info(name, types["X"], None) for name in node.output]
    graph = helper.make_graph([node], "case", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"]).run(
        None, arrays
    )


RANDOM_CASES = [
    *((operator, {"direction": "bidirectional"}) for operator in OPERATORS),
    *((operator, {"direction": "bidirectional", "ragged": True, "clip": 0.75}) for operator in OPERATORS),
    *(("RNN", {"activations": [name]}) for name in ACTIVATIONS),
    ("GRU", {"linear_before_reset": 1}),
    ("GRU", {"linear_before_reset": 1, "direction": "reverse", "ragged": True, "clip": 0.75}),
    ("GRU", {"activations": ["HardSigmoid", "Softsign"]}),
    ("GRU", {"activations": ["Sigmoid", "Elu", "Softsign", "ScaledTanh"], "direction": "bidirectional"}),
    ("LSTM", {"peepholes": True}),
    ("LSTM", {"input_forget": 1, "direction": "reverse"}),
    ("LSTM", {"input_forget": 1, "peepholes": True, "ragged": True, "clip": 0.75}),
    ("LSTM", {"activations": ["HardSigmoid", "LeakyRelu", "ScaledTanh"], "peepholes": True}),
    ("LSTM", {"activations": ["Affine", "Softplus", "Relu"]}),
]


@pytest.mark.parametrize("operator, attributes", RANDOM_CASES, ids=str)
def test_random_weights_match_onnxruntime(operator, attributes, engine):
    attributes = dict(attributes)
    steps, batch, inputs, hidden = 6, 4, 3, 5
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    gates = len(OPERATORS[operator][2] or "h") * hidden
    shapes = {"X": (steps, batch, inputs), "W": (directions, gates, inputs), "R": (directions, gates, hidden)}
    shapes |= {"B": (directions, 2 * gates), "initial_h": (directions, batch, hidden)}
    if operator == "LSTM":
        shapes["initial_c"] = shapes["initial_h"]
    if attributes.pop("peepholes", False):
        shapes["P"] = (directions, 3 * hidden)
    arrays = randoms(shapes, "float32")
    if attributes.pop("ragged", False):
        arrays["sequence_lens"] = np.int32([2, 6, 1, 4])
    parameters = [ACTIVATIONS[name][1:] for name in attributes.get("activations", ())]
    for i, name in enumerate(("activation_alpha", "activation_beta")):
        attributes[name] = [numbers[i] for numbers in parameters if len(numbers) > i] or None

    names = [name if name in arrays else "" for name in INPUTS[: 8 if operator == "LSTM" else 6]]
    outputs = OUTPUTS[: 3 if operator == "LSTM" else 2]
    node = onnx.helper.make_node(operator, names, outputs, hidden_size=hidden, **attributes)
    assert_close(
        run_node(node, [arrays[name] for name in names if name]), run_onnxruntime(node, arrays), "float32"
    )
