"""A case as an ONNX model of one node, with fixed shapes and constant weights that a runtime can pack."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ..cases import Case

# Where ONNX's gate blocks ("iofc", "zrh") are among ours ("ifgo", "rzn").
_BLOCKS = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn": (0,)}


def serialized(case: Case) -> bytes:
    order = _BLOCKS[case.cell]
    wx, wh, b = (np.concatenate([np.split(w.T, len(order))[i] for i in order]) for w in case.weights())
    constants = {"W": wx, "R": wh, "B": np.concatenate([b, np.zeros_like(b)])}
    node = helper.make_node(case.cell.upper(), ["X", *constants], ["Y"], hidden_size=case.width)
    if case.cell == "gru":
        node.attribute.append(helper.make_attribute("linear_before_reset", 1))
    graph = helper.make_graph(
        [node],
        case.cell,
        [helper.make_tensor_value_info("X", TensorProto.FLOAT, case.shape)],
        [helper.make_tensor_value_info("Y", TensorProto.FLOAT, (case.steps, 1, case.batch, case.width))],
        [numpy_helper.from_array(value[None], name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    return bytes(model.SerializeToString())
