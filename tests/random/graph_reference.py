"""What a random graph means, in NumPy and at any precision.

NaN goes wherever arithmetic takes it, and wins a maximum. ONNX Runtime and ONNX's own evaluator
both lose it in places, so neither can judge a graph that meets one.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Tensor = Any  # An array of any dtype, or None for an input that is absent.
Attribute = Any
HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
REALS = (*HALVES, TensorProto.FLOAT, TensorProto.DOUBLE)


def erf(x: Tensor) -> Tensor:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def gelu(x: Tensor, approximate: bytes = b"none") -> Tensor:
    cubic = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    return x * (1 + (np.tanh(cubic) if approximate == b"tanh" else erf(x / math.sqrt(2)))) / 2


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def standardised(x: Tensor, first_axis: int, epsilon: float) -> Tensor:
    axes = tuple(range(first_axis % x.ndim, x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + epsilon)


def along(row: Tensor, x: Tensor, axis: int = 1) -> Tensor:
    """Ready to broadcast along one axis of `x`. One that is absent is 0."""
    if row is None or row.size == 1:
        return 0 if row is None else row.reshape(())
    return row.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def batch_norm(x: Tensor, *rows: Tensor, epsilon: float) -> Tensor:
    scale, bias, mean, variance = (along(row, x) for row in rows)
    return (x - mean) / np.sqrt(variance + epsilon) * scale + bias


def taps(x: Tensor, filler: float, **window: Attribute) -> Iterator[tuple[tuple[int, ...], Tensor]]:
    """For each place in the kernel, what lies under it at every stop."""
    kernel, axes = window["kernel_shape"], x.ndim - 2
    strides, dilations = (window.get(name, [1] * axes) for name in ("strides", "dilations"))
    reach = [(size - 1) * gap for size, gap in zip(kernel, dilations, strict=True)]
    pads = window.get("pads", [0] * 2 * axes)
    if mode := window.get("auto_pad"):
        sides = zip(x.shape[2:], strides, reach, strict=True)
        totals = [max(far - (size - 1) % stride, 0) for size, stride, far in sides]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        pads = less + more if mode == b"SAME_UPPER" else more + less
    widths = [(0, 0), (0, 0), *zip(pads[:axes], pads[axes:], strict=True)]
    padded: Tensor = np.pad(x, widths, constant_values=filler)
    for tap in itertools.product(*map(range, kernel)):
        places = zip(tap, dilations, padded.shape[2:], reach, strides, strict=True)
        stops = [
            slice(at * gap, at * gap + size - far, step) for at, gap, size, far, step in places
        ]
        yield tap, padded[(..., *stops)]


def conv(x: Tensor, w: Tensor, bias: Tensor = None, group: int = 1, **window: Attribute) -> Tensor:
    y: Tensor = 0
    for tap, pixels in taps(x, 0, **window):
        filters = w[(..., *tap)].reshape(group, -1, w.shape[1])
        sums = filters @ pixels.reshape(len(x), group, w.shape[1], -1)
        y = y + sums.reshape(len(x), len(w), *pixels.shape[2:])
    return y + along(bias, y)


def conv_transpose(x: Tensor, w: Tensor, bias: Tensor = None, *, strides: list[int]) -> Tensor:
    spans = [(size - 1) * stride + 1 for size, stride in zip(x.shape[2:], strides, strict=True)]
    y: Tensor = np.zeros((len(x), w.shape[1], *(np.add(spans, w.shape[2:]) - 1)), x.dtype)
    for tap in np.ndindex(w.shape[2:]):
        places = map(slice, tap, np.add(tap, spans), strides)
        y[(..., *places)] += np.einsum("nc...,cf->nf...", x, w[(..., *tap)])
    return y + along(bias, y)


def average_pool(x: Tensor, count_include_pad: int, **window: Attribute) -> Tensor:
    counts = sum(each for _, each in taps(np.ones_like(x), count_include_pad, **window))
    return sum(each for _, each in taps(x, 0, **window)) / counts


def resize(x: Tensor, _roi: Tensor, scales: Tensor, mode: bytes, **more: bytes) -> Tensor:
    for axis, (size, scale) in enumerate(zip(x.shape, scales, strict=True)):
        stops = np.arange(int(size * scale))
        places = {
            b"half_pixel": (stops + 0.5) / scale - 0.5,
            b"asymmetric": stops / scale,
            b"align_corners": stops * (size - 1) / max(len(stops) - 1, 1),
        }[more["coordinate_transformation_mode"]].clip(0, size - 1)
        if mode == b"nearest":
            x = x.take(np.ceil(places - 0.5).astype(int), axis)
            continue
        before, after = (x.take(edge(places).astype(int), axis) for edge in (np.floor, np.ceil))
        share = along((places % 1).astype(x.dtype), x, axis)
        x = np.where(share == 0, before, before * (1 - share) + after * share)
    return x


def gemm(a: Tensor, b: Tensor, c: Tensor = None, **form: Attribute) -> Tensor:
    product = (a.T if form.get("transA") else a) @ (b.T if form.get("transB") else b)
    return form.get("alpha", 1) * product + (0 if c is None else form.get("beta", 1) * c)


def cut(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor = None, steps: Tensor = None
) -> Tensor:
    parts = [slice(None)] * x.ndim
    for index, axis in enumerate(range(len(starts)) if axes is None else axes):
        parts[axis] = slice(starts[index], ends[index], 1 if steps is None else steps[index])
    return x[tuple(parts)]


def pad(
    x: Tensor, pads: Tensor, _value: Tensor = None, axes: Tensor = None, *, mode: bytes
) -> Tensor:
    widths = np.zeros((x.ndim, 2), int)
    widths[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    name: Any = mode.decode()
    return np.pad(x, widths, name)


def reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, given: Tensor = None, *, keepdims: int, axes: Tensor = None) -> Tensor:
        return function(x, tuple(axes or given), keepdims=bool(keepdims))

    return reduce


def log_sum_exp(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    y = np.logaddexp.reduce(x, axes, keepdims=True)
    return y if keepdims else y.squeeze(axes)


def quantize(x: Tensor, scale: Tensor, zero: Tensor = None) -> Tensor:
    """NaN becomes the lowest code."""
    zero = np.uint8(0) if zero is None else zero
    limits = np.iinfo(zero.dtype)
    return np.fmin(np.fmax(np.rint(x / scale) + zero, limits.min), limits.max).astype(zero.dtype)


def dequantize(x: Tensor, scale: Tensor, zero: Tensor = None, axis: int = 1) -> Tensor:
    return (x.astype(scale.dtype) - along(zero, x, axis)) * along(scale, x, axis)


def centred(codes: Tensor, zero: Tensor) -> Tensor:
    return codes.astype(np.int32) - (0 if zero is None else zero)


def quantized_conv(*inputs: Tensor, **form: Attribute) -> Tensor:
    x, w = dequantize(*inputs[:3]), dequantize(inputs[3], inputs[4], inputs[5], axis=0)
    bias = inputs[8] * inputs[1] * inputs[4] if inputs[8:] and inputs[8] is not None else None
    return quantize(conv(x, w, bias, **form), *inputs[6:8])


def space_of(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Abs": np.abs,
    "Add": np.add,
    "AveragePool": average_pool,
    "BatchNormalization": batch_norm,
    "CastLike": lambda x, _like: x,
    "Clip": lambda x, low=None, high=None: np.clip(
        x, -np.inf if low is None else low, np.inf if high is None else high
    ),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Conv": conv,
    "ConvInteger": lambda x, w, x_zero=None, w_zero=None, **form: conv(
        centred(x, x_zero), centred(w, w_zero), **form
    ),
    "ConvTranspose": conv_transpose,
    "DequantizeLinear": dequantize,
    "Div": np.divide,
    "Dropout": lambda x, *_settings: x,
    "Elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "Erf": erf,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Flatten": lambda x, axis: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": lambda x, indices, axis: x.take(indices, axis),
    "Gelu": gelu,
    "Gemm": gemm,
    "GlobalAveragePool": lambda x: x.mean(space_of(x), keepdims=True),
    "GlobalMaxPool": lambda x: x.max(space_of(x), keepdims=True),
    "Greater": np.greater,
    "HardSigmoid": lambda x, alpha, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, scale, bias, epsilon: (
        standardised(x, 2, epsilon) * along(scale, x) + along(bias, x)
    ),
    "IsNaN": np.isnan,
    "LayerNormalization": lambda x, scale, bias=None, *, axis, epsilon: (
        standardised(x, axis, epsilon) * scale + (0 if bias is None else bias)
    ),
    "LeakyRelu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "Less": np.less,
    "LogSoftmax": log_softmax,
    "MatMul": np.matmul,
    "MatMulInteger": lambda x, w, x_zero=None, w_zero=None: centred(x, x_zero) @ centred(w, w_zero),
    "Max": np.maximum,
    "MaxPool": lambda x, **window: functools.reduce(
        np.maximum, (each for _, each in taps(x, -np.inf, **window))
    ),
    "Mean": lambda *terms: sum(terms) / len(terms),
    "Min": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "PRelu": lambda x, slope: np.where(x < 0, slope * x, x),
    "Pad": pad,
    "Pow": np.power,
    "QLinearConv": quantized_conv,
    "QuantizeLinear": quantize,
    "ReduceL2": reduction(lambda x, axes, keepdims: np.sqrt((x * x).sum(axes, keepdims=keepdims))),
    "ReduceLogSumExp": reduction(log_sum_exp),
    "ReduceMax": reduction(np.max),
    "ReduceMean": reduction(np.mean),
    "ReduceMin": reduction(np.min),
    "ReduceSum": reduction(np.sum),
    "Relu": lambda x: np.maximum(x, 0),
    "Reshape": lambda x, dims: x.reshape([dim or x.shape[axis] for axis, dim in enumerate(dims)]),
    "Resize": resize,
    "Shape": lambda x, end: np.array(x.shape[:end], np.int64),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Slice": cut,
    "Softmax": lambda x, axis: np.exp(log_softmax(x, axis)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "Sqrt": np.sqrt,
    "Squeeze": lambda x, axes: x.squeeze(tuple(axes)),
    "Sub": np.subtract,
    "Sum": lambda *terms: sum(terms),
    "Tanh": np.tanh,
    "Tile": np.tile,
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Where": np.where,
}


class Reference:
    """Carries every real in `real`, and rounds to 16 bits only at a Cast or an output.

    `disturb` sees each node's result, and may change it.
    """

    def __init__(
        self, real: type, disturb: Callable[[onnx.NodeProto, Tensor], Tensor] = lambda _, y: y
    ) -> None:
        self._real, self._disturb = real, disturb

    def run(self, graph: onnx.GraphProto, feeds: Sequence[Tensor]) -> list[Tensor]:
        with np.errstate(all="ignore"):
            results = self._call(graph, list(map(self._carried, feeds)), {})
            dtypes = (each.type.tensor_type.elem_type for each in graph.output)
            return [
                y.astype(helper.tensor_dtype_to_np_dtype(dtype))
                for y, dtype in zip(results, dtypes, strict=True)
            ]

    def _carried(self, x: Tensor) -> Tensor:
        x = np.asarray(x)
        return x.astype(self._real) if helper.np_dtype_to_tensor_dtype(x.dtype) in REALS else x

    def _call(
        self, graph: onnx.GraphProto, arguments: Sequence[Tensor], outer: dict[str, Tensor]
    ) -> list[Tensor]:
        known = outer | {"": None}
        known |= {
            each.name: self._carried(numpy_helper.to_array(each)) for each in graph.initializer
        }
        known |= {each.name: x for each, x in zip(graph.input, arguments, strict=True)}
        for node in graph.node:
            result = self._compute(node, [known[name] for name in node.input], known)
            results = result if isinstance(result, list) else [self._disturb(node, result)]
            known |= zip(node.output, map(self._carried, results), strict=True)
        return [known[each.name] for each in graph.output]

    def _compute(
        self, node: onnx.NodeProto, inputs: list[Tensor], known: dict[str, Tensor]
    ) -> Tensor:
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        match node.op_type:
            case "Cast" if attributes["to"] in HALVES:
                return inputs[0].astype(helper.tensor_dtype_to_np_dtype(attributes["to"]))
            case "Cast":
                return inputs[0].astype(self._real)
            case "If":
                return self._call(
                    attributes["then_branch" if inputs[0] else "else_branch"], [], known
                )
            case "Loop":
                return self._loop(attributes["body"], inputs, known)
        return OPERATORS[node.op_type](*inputs, **attributes)

    def _loop(
        self, body: onnx.GraphProto, inputs: list[Tensor], known: dict[str, Tensor]
    ) -> list[Tensor]:
        trips, _, *carried = inputs
        steps = []
        for index in range(trips):
            goes_on, *results = self._call(body, [np.array(index), np.array(True), *carried], known)
            carried, stacked = results[: len(carried)], results[len(carried) :]
            steps.append(stacked)
            if not goes_on:
                break
        return [*carried, *map(np.stack, zip(*steps, strict=True))]
