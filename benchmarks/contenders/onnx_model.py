"""A case as an ONNX model of one node, with fixed shapes and constant weights that a runtime can pack."""

from collections.abc import Iterable

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ..cases import Case

# Where ONNX's gate blocks ("iofc", "zrh") are among ours ("ifgo", "rzn").
_BLOCKS = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn": (0,)}


def inputs(case: Case) -> dict[str, np.ndarray]:
    return {"X": case.x()} | {name: state[None] for name, state in zip("hc", case.states(), strict=False)}


def outputs(case: Case) -> dict[str, tuple[int, ...]]:
    """Their shapes."""
    last_states = {f"Y_{name}": state.shape for name, state in inputs(case).items() if name != "X"}
    return last_states or {"Y": (case.steps, 1, case.batch, case.width)}


def as_ours(results: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Without the axis of directions."""
    return [result.squeeze(-3).copy() for result in results]


def serialized(case: Case) -> bytes:
    order = _BLOCKS[case.cell]
    wx, wh, b = (np.concatenate([np.split(w.T, len(order))[i] for i in order]) for w in case.weights())
    constants = {"W": wx, "R": wh, "B": np.concatenate([b, np.zeros_like(b)])}
    x, *states = given = inputs(case)
    node = helper.make_node(
        case.cell.upper(),
        [x, *constants, *(["", *states] if states else [])],
        [*([""] if states else []), *outputs(case)],
        hidden_size=case.width,
    )
    if case.cell == "gru":
        node.attribute.append(helper.make_attribute("linear_before_reset", 1))
    graph = helper.make_graph(
        [node],
        case.cell,
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, value.shape)
            for name, value in given.items()
        ],
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name, shape in outputs(case).items()
        ],
        [numpy_helper.from_array(value[None], name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    return bytes(model.SerializeToString())
