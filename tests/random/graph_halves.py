"""Turns a random float32 graph into one of 16 bits, as converters of models do."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LARGEST: dict[int, float] = {TensorProto.FLOAT16: 65504.0, TensorProto.BFLOAT16: 255 * 2.0**120}


def narrow(graph: onnx.GraphProto, dtype: int) -> None:
    scales = {node.input[2] for node in graph.node if node.op_type == "Resize"}
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and tensor.name not in scales:
            x = numpy_helper.to_array(tensor)
            x = np.where(np.isinf(x), x, x.clip(-LARGEST[dtype], LARGEST[dtype]))
            rounded: Any = x.astype(helper.tensor_dtype_to_np_dtype(dtype))
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    for port in (*graph.input, *graph.output):
        if port.type.tensor_type.elem_type == TensorProto.FLOAT:
            port.type.tensor_type.elem_type = dtype
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                narrow(attribute.g, dtype)
            if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
                attribute.i = dtype


def keep_ports_in_float32(graph: onnx.GraphProto, dtype: int) -> None:
    """Puts a Cast after each input and before each output, which get other names."""
    before, after = [], []
    for port in graph.input:
        before.append(helper.make_node("Cast", [f"{port.name}_in"], [port.name], to=dtype))
        port.name += "_in"
    for port in graph.output:
        after.append(
            helper.make_node("Cast", [port.name], [f"{port.name}_out"], to=TensorProto.FLOAT)
        )
        port.name += "_out"
    for port in (*graph.input, *graph.output):
        port.type.tensor_type.elem_type = TensorProto.FLOAT
    nodes = onnx.GraphProto(node=[*before, *graph.node, *after])
    graph.ClearField("node")
    graph.MergeFrom(nodes)
