"""The quantised steps of a random graph. They are exact, so ties fall alike everywhere."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_drafts import Draft, Shape, Value, need
from graph_patterns import conv_form, epilogue, window


def exact_operand(g: Draft, x: Value) -> Value:
    """`x` if it may be rounded. Now and then a new image, with channels for several groups."""
    if g.depth == 0 and g.chance(0.3):
        channels = g.one_of(8, 12, 16, 24, 32, 48, 64, 128)
        return g.input((g.one_of(1, 2), channels, g.one_of(1, 3, 5, 7), g.one_of(2, 4, 7)))
    return x if x.exact else g.input(x.shape)


def byte_weights(g: Draft, shape: Shape) -> tuple[Value, type, int]:
    """With their dtype and zero point. Only the smaller ones run as bytes without VNNI."""
    dtype, zero = g.one_of(*[(np.int8, 0)] * 4, (np.uint8, 128), (np.uint8, 120))
    middle, reach = 0 if dtype is np.int8 else 128, g.one_of(128, 56)
    if shape[2:] == (3, 3) and min(shape[:2]) >= 16:
        # As reals these would get Winograd's algorithm, whose rounding may break a tie either way.
        reach = 56
    return g.uniform(shape, middle - reach, middle + reach, dtype), dtype, zero


def requantize(g: Draft, x: Value, scale: float) -> Value:
    dtype, zero = g.one_of(
        (np.uint8, 128), (np.uint8, 101), (np.uint8, 0), (np.int8, 0), (np.int8, -9)
    )
    is_usual = (dtype, zero) == (np.uint8, 0)
    scaling = g.constant(scale), None if is_usual and g.chance() else g.constant(zero, dtype)
    codes = g.add("QuantizeLinear", x, *scaling, exact=True)
    return g.add("DequantizeLinear", codes, *scaling, exact=True)


def quantized_layer(g: Draft, x: Value, scale: float) -> Value:
    """`x` is in steps of `scale`. No sum needs more bits than a float has, so none is rounded."""
    need(x.rank >= 2)
    attributes: dict[str, Any] = {}
    if x.rank >= 3 and g.chance(0.7):
        (shape, attributes), op, axis = conv_form(g, x), "Conv", 0
    else:
        shape, op, axis = (x.shape[-1], g.one_of(x.shape[-1], 5, 16)), "MatMul", 1
        if x.rank == 2 and g.chance():
            shape, op, axis, attributes = shape[::-1], "Gemm", 0, {"transB": 1}
    width = shape[axis]
    fan_in = math.prod(shape) // width
    need(fan_in <= 200)
    unit = 2.0 ** -round(6 + math.log2(fan_in) / 2)
    scales = unit * np.array(g.random.choices([1, 0.5], k=width) if g.chance() else 1)
    codes, dtype, zero = byte_weights(g, shape)
    zeros = g.constant(np.full(scales.shape, zero), dtype) if zero or g.chance() else None
    scaling = g.constant(scales), zeros
    weights = g.add("DequantizeLinear", codes, *scaling, axis=axis, exact=True)
    if g.chance(0.3):
        return g.add(op, x, weights, exact=True, **attributes)
    steps = g.uniform([width], -3000, 3000, np.int32)
    bias = g.add("DequantizeLinear", steps, g.constant(scales * scale), axis=0, exact=True)
    if op == "MatMul":
        return g.add("Add", g.add(op, x, weights, exact=True), bias, exact=True)
    return g.add(op, x, weights, bias, exact=True, **attributes)


def between_quantizers(g: Draft, x: Value) -> Value:
    """Only exact values are rounded, by powers of two, so that ties fall alike everywhere."""
    scale = g.one_of(2**-5, 2**-6)
    x = requantize(g, exact_operand(g, x), scale)
    for _ in range(g.one_of(1, 1, 2)):
        y = quantized_layer(g, x, scale)
        if g.chance(0.15):
            return epilogue(g, y)
        if y.shape == x.shape and g.chance():
            y = g.add("Add", requantize(g, y, scale) if g.chance() else y, x, exact=True)
        if g.chance():
            bounds = g.one_of((), (g.constant(0), g.constant(1.5)))
            y = g.add("Clip" if bounds else "Relu", y, *bounds, exact=True)
        scale = g.one_of(2**-4, 2**-5, 2**-6)
        x = requantize(g, y, scale)
        if x.rank >= 3 and g.chance(0.25):
            x = requantize(g, g.add("MaxPool", x, exact=True, **window(g, x, False)), scale)
    return x


def in_operator_form(g: Draft, x: Value) -> Value:
    need(not g.has_halves)
    x_scale, x_zero = g.constant(2**-5), g.constant(g.one_of(128, 101, 0), np.uint8)
    codes = g.add("QuantizeLinear", exact_operand(g, x), x_scale, x_zero, exact=True)
    need(codes.rank >= 2)
    op = g.one_of("QLinearConv", "ConvInteger") if codes.rank >= 3 else "MatMulInteger"
    shape, form = conv_form(g, codes) if codes.rank >= 3 else ((codes.shape[-1], 16), {})
    need(math.prod(shape[1:]) <= 200)
    weights, dtype, zero = byte_weights(g, shape)
    w_zero = g.constant(zero, dtype)
    if op != "QLinearConv":
        zeros = g.one_of(x_zero, None), w_zero if zero else None
        sums = g.add(op, codes, weights, *zeros, exact=True, **form)
        reals = g.add("Cast", sums, to=TensorProto.FLOAT, exact=True)
        return epilogue(g, g.add("Mul", reals, g.constant(2**-14), exact=True))
    bias = g.uniform(shape[:1], -3000, 3000, np.int32) if g.chance() else None
    y = g.constant(2**-4), g.constant(g.one_of(128, 0), np.uint8)
    operands = codes, x_scale, x_zero, weights, g.constant(2**-8), w_zero, *y, bias
    return g.add("DequantizeLinear", g.add(op, *operands, exact=True, **form), *y, exact=True)
