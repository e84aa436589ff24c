"""Counts the multiply-adds in a model as it is written."""

import math
from collections.abc import Sequence
from pathlib import Path

import onnx

from harness.running import Feeds
from peers.ort_peer import make_session

Shape = Sequence[int]


def _in_node(operator: str, first: Shape, second: Shape, output: Shape) -> int:
    if operator == "Conv":
        return math.prod(output) * math.prod(second[1:])
    if operator == "Gemm":  # Either operand may be transposed.
        return math.prod(first) * output[1]
    return math.prod(output) * first[-1]


def multiply_adds(path: Path, feeds: Feeds) -> int:
    """In Conv, Gemm and MatMul. The shapes come from a run, since some depend on values."""
    model = onnx.load(path)
    graph = model.graph
    nodes = [node for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    values = [(node.input[0], node.input[1], node.output[0]) for node in nodes]
    outputs = {name: f"{name}/its-shape" for names in values for name in names}
    for name, output in outputs.items():
        graph.node.append(onnx.helper.make_node("Shape", [name], [output]))
        graph.output.append(
            onnx.helper.make_tensor_value_info(output, onnx.TensorProto.INT64, None)
        )
    session = make_session(model.SerializeToString(), threads=0, optimize=False)
    found = session.run(list(outputs.values()), feeds)
    shapes = {name: shape.tolist() for name, shape in zip(outputs, found, strict=True)}
    return sum(
        _in_node(node.op_type, *(shapes[name] for name in names))
        for node, names in zip(nodes, values, strict=True)
    )
