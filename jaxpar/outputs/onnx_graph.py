"""The steps of `NumpyPolicy`, as an ONNX graph."""

import json
import math
from typing import Any

import numpy as np

from jaxpar.core.errors import import_extra
from jaxpar.core.types import ACHIEVED, DESIRED

OPSET, IR_VERSION = 17, 8  # The oldest with layer normalisation, for the sake of old runtimes.


def to_onnx(arrays: dict[str, np.ndarray], about: dict[str, Any]) -> bytes:
    graph = _Graph()
    op, onnx = graph.op, graph.onnx
    x = op("Div", op("Sub", _features(graph, about["inputs"]), arrays["mean"]), arrays["std"])
    x = op("Clip", x, np.float32(-about["clip"]), np.float32(about["clip"]))
    for n in range(about["layers"]):
        x = op("Gemm", x, arrays[f"weight{n}"], arrays[f"bias{n}"])
        if f"scale{n}" in arrays:
            norm = arrays[f"scale{n}"], arrays[f"shift{n}"]
            x = op("LayerNormalization", x, *norm, epsilon=about["norm_epsilon"])
        if n < about["layers"] - 1:
            x = op(about["activation"].title(), x)
    output: tuple[int, list[Any]]
    if "choices" in about["action"]:
        op("Gather", np.int64(about["action"]["choices"]), op("ArgMax", x, axis=1, keepdims=0))
        output = onnx.TensorProto.INT64, ["batch"]
    else:
        low, high = (np.float32(about["action"][end]) for end in ("low", "high"))
        x = op("Mul", op("Tanh", x) if about["squashed"] else x, (high - low) / 2)
        op("Min", op("Max", op("Add", x, (high + low) / 2), low), high)
        output = onnx.TensorProto.FLOAT, ["batch", np.size(low)]
    return graph.finish(about, output)


def _features(graph: "_Graph", inputs: list[dict[str, Any]]) -> str:
    op, parts = graph.op, {}
    for part in inputs:
        x, shape = part["name"], part["shape"]
        if part["categories"]:
            categories = np.float32(part["categories"])
            matches = op("Equal", op("Unsqueeze", x, np.array([-1], np.int64)), categories)
            x, shape = op("Cast", matches, to=graph.onnx.TensorProto.FLOAT), categories.shape
        parts[part["name"]] = op("Reshape", x, np.array([-1, math.prod(shape)], np.int64))
    if ACHIEVED in parts and DESIRED in parts:
        parts[ACHIEVED] = op("Sub", parts[DESIRED], parts[ACHIEVED])
    return op("Concat", *parts.values(), axis=1)


class _Graph:
    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "export")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and give its output's name. An input is such a name, or an array."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = f"jaxpar.{kind}{len(self._nodes)}"
        self._nodes.append(self.onnx.helper.make_node(kind, names, [output], **attributes))
        return output

    def finish(self, about: dict[str, Any], output: tuple[int, list[Any]]) -> bytes:
        """The model whose output is that of the last node."""
        helper, single = self.onnx.helper, self.onnx.TensorProto.FLOAT
        inputs = [
            helper.make_tensor_value_info(part["name"], single, ["batch", *part["shape"]])
            for part in about["inputs"]
        ]
        taken = any(part["name"] == "action" for part in about["inputs"])
        self._nodes[-1].output[0] = name = "next_action" if taken else "action"
        outputs = [helper.make_tensor_value_info(name, *output)]
        model = helper.make_model(
            helper.make_graph(self._nodes, "policy", inputs, outputs, self._constants),
            producer_name="jaxpar",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
        shown = ("inputs", "action", "control_period")
        helper.set_model_props(model, {key: json.dumps(about[key]) for key in shown})
        self.onnx.checker.check_model(model, full_check=True)
        return bytes(model.SerializeToString())

    def _constant(self, array: np.ndarray) -> str:
        name = f"jaxpar.constant{len(self._constants)}"
        self._constants.append(self.onnx.numpy_helper.from_array(np.asarray(array), name))
        return name
