"""The steps of a random graph: the patterns that the passes look for, and near misses."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_drafts import Draft, Shape, Value, is_open, need


def either_order(g: Draft, op: str, a: Value, b: Value) -> Value:
    return g.add(op, a, b) if g.chance() else g.add(op, b, a)


def scalar(g: Draft, number: float) -> Value:
    """Now and then with axes, which may raise the rank of a result."""
    return g.constant(np.full(g.one_of(*[()] * 8, (1,), (1,), (1, 1, 1)), number))


def any_axis(g: Draft, x: Value) -> int:
    need(x.rank)
    return g.random.randrange(-x.rank, x.rank)


def fixed_axis(g: Draft, x: Value) -> int:
    axis = any_axis(g, x)
    need(not is_open(x.shape[axis]))
    return axis


def broadcastable(g: Draft, x: Value) -> Shape:
    """A fixed shape: a row, one for each channel, or any other that broadcasts against `x`."""
    dims = [1 if is_open(dim) else dim for dim in x.shape]
    per_channel = (*dims[1:2], *[1] * (x.rank - 2))
    some = [g.one_of(dim, 1) if dim > 1 else g.one_of(1, 1, 1, 2) for dim in dims]
    some = [1 if is_open(dim) else size for dim, size in zip(x.shape, some, strict=True)]
    tail = some[g.random.randint(0, x.rank) :]
    return tuple(g.one_of(dims[-1:], dims[-1:], per_channel, (1, *per_channel), some, tail, ()))


def partner(g: Draft, x: Value) -> Value:
    """Another tensor that broadcasts against `x`."""

    def fits(other: Value) -> bool:
        pairs = zip(reversed(x.shape), reversed(other.shape), strict=False)
        return other != x and all(a == b or 1 in (a, b) for a, b in pairs)

    others = [each for each in g.values if fits(each)]
    if others and g.chance(0.8):
        return g.random.choice(others)
    return g.input(g.one_of(x.shape, broadcastable(g, x))) if g.depth == 0 else x


def reduce(g: Draft, op: str, x: Value, axes: list[int], keepdims: int = 1) -> Value:
    if g.opset >= 18 or op == "ReduceSum":
        return g.add(op, x, g.integers(axes), keepdims=keepdims)
    return g.add(op, x, axes=axes, keepdims=keepdims)


def activation(g: Draft, x: Value) -> Value:
    op = g.one_of(
        *("Relu", "Relu", "Clip", "LeakyRelu", "HardSwish", "HardSigmoid", "Sigmoid", "Tanh"),
        *("Gelu", "Elu", "Softplus", "Abs", "Neg", "Erf", "PRelu"),
    )
    match op:
        case "Clip":
            low, high = (g.constant(g.one_of(*each)) for each in ((0, -1, -0.5), (6, 1, 0.25)))
            return g.add(op, x, g.one_of(low, low, None), g.one_of(high, high, None), exact=True)
        case "LeakyRelu" | "Elu":
            return g.add(op, x, alpha=g.one_of(0.01, 0.3, 1.5, -0.5))
        case "HardSigmoid":
            return g.add(op, x, alpha=g.one_of(0.2, 1 / 6, -0.4), beta=g.one_of(0.5, 0.3))
        case "Gelu":
            need(g.opset >= 20)
            return g.add(op, x, approximate=g.one_of("none", "tanh"))
        case "PRelu":
            slope = g.uniform(broadcastable(g, x))
            need(np.broadcast_shapes(slope.shape, x.shape) == x.shape)
            return g.add(op, x, slope)
    return g.add(op, x, exact=op in ("Relu", "Abs", "Neg"))


def with_constant(g: Draft, x: Value) -> Value:
    op = g.one_of("Add", "Add", "Mul", "Mul", "Sub", "Div")
    constant = g.uniform(broadcastable(g, x), *((0.5, 2) if op == "Div" else (-1.5, 1.5)))
    if g.chance(0.08):
        numbers = np.ones(constant.shape)
        specials = [math.inf, -math.inf, math.nan, *[0] * (op != "Div")]
        numbers.flat[g.random.randrange(numbers.size)] = g.random.choice(specials)
        constant = g.constant(numbers)
    elif g.chance(0.25):
        constant = g.add("Sqrt", constant) if op == "Div" else activation(g, constant)
    return g.add(op, x, constant) if op == "Div" else either_order(g, op, x, constant)


def with_partner(g: Draft, x: Value) -> Value:
    op, other = g.one_of(*["Add"] * 4, "Sum", "Mul", "Sub", "Max", "Min", "Mean"), partner(g, x)
    if op == "Mean":
        need(other.shape == x.shape)
    if op == "Sum" and g.chance(0.3):
        return g.add(op, x, other, partner(g, x))
    return either_order(g, op, x, other)


def select(g: Draft, x: Value) -> Value:
    mask = g.add("Greater", g.input(broadcastable(g, x)), g.constant(0))
    return g.add("Where", mask, x, partner(g, x))


def channels_of(x: Value, least_rank: int = 3) -> int:
    need(x.rank >= least_rank and not any(map(is_open, x.shape[1:])))
    return x.shape[1]


def batch_norm(g: Draft, x: Value) -> Value:
    row = [channels_of(x, 2)]
    parts = [g.uniform(row, -1.5, 1.5), g.uniform(row), g.uniform(row), g.uniform(row, 0.5, 2)]
    return g.add("BatchNormalization", x, *parts, epsilon=g.one_of(1e-5, 0.1))


def epilogue(g: Draft, x: Value) -> Value:
    for _ in range(g.random.randint(0, 3)):
        step = g.one_of(activation, activation, with_constant, with_partner, batch_norm, gated)
        x = g.attempt(step, x) or x
    return x


def window(g: Draft, x: Value, dilates: bool = True) -> dict[str, Any]:
    """The attributes of a convolution or a pool. The window fits inside the padded image."""
    sizes = x.shape[2:]
    kernel = [g.one_of(1, 2, 3, 3) for _ in sizes]
    if g.chance(0.4):
        kernel = [g.one_of(1, 3)] * len(sizes)
        return {"kernel_shape": kernel, "pads": [size // 2 for size in kernel] * 2}
    attributes = {"kernel_shape": kernel, "strides": [g.one_of(1, 1, 2) for _ in sizes]}
    pads = [g.random.randrange(size) for size in kernel * 2]
    dilations = [g.one_of(1, 1, 2) if dilates else 1 for _ in sizes]
    for axis, size in enumerate(sizes):
        need((kernel[axis] - 1) * dilations[axis] < size + pads[axis] + pads[axis + len(sizes)])
    return attributes | {"pads": pads} | ({"dilations": dilations} if dilates else {})


def conv_form(g: Draft, x: Value) -> tuple[Shape, dict[str, Any]]:
    """The shape of the filters, and the attributes."""
    channels = channels_of(x)
    group = g.one_of(1, 1, 1, channels, *(math.gcd(channels, each) for each in (2, 12)))
    filters = (
        channels if g.chance() else group * g.one_of(*[1, 2, 3, 8, 17][: 5 if group < 3 else 2])
    )
    attributes = window(g, x) | {"group": group}
    if "dilations" not in attributes and g.chance(0.2):
        del attributes["pads"]
        attributes["auto_pad"] = g.one_of("SAME_UPPER", "SAME_LOWER")
        attributes["strides"] = [g.one_of(1, 2)] * (x.rank - 2)
    return (filters, channels // group, *attributes["kernel_shape"]), attributes


def conv(g: Draft, x: Value) -> Value:
    shape, attributes = conv_form(g, x)
    filters = g.weights(shape, math.prod(shape[1:]))
    if g.chance(0.1):
        # It stays finite, since ONNX leaves open whether an infinite weight meets the padding.
        factor = g.add("Tanh", g.input(())) if g.chance() else g.constant(0.75)
        filters = g.add("Mul", filters, factor)
    bias = g.uniform(shape[:1]) if g.chance() else None
    y = g.add("Conv", x, filters, bias, **attributes)
    y = epilogue(g, batch_norm(g, y) if g.chance(0.4) else y)
    if g.chance(0.1):
        # Folding into one convolution must leave alone another that shares its weights.
        twin = g.add("Conv", g.add("Neg", x), filters, bias, **attributes)
        return g.add("Add", y, batch_norm(g, twin))
    return y


def light_convs(g: Draft, x: Value) -> Value:
    """Pointwise and depthwise ones in a row, as in Xception, of which any may lack a bias."""
    channels = channels_of(x)
    need(x.rank == 4)
    for _ in range(g.one_of(2, 3, 4, 5)):
        size, group = g.one_of((1, 1), (3, channels))
        filters = g.weights((channels, channels // group, size, size), channels // group * size**2)
        bias = [g.uniform([channels])] if g.chance(0.3) else g.one_of([], [None])
        form: dict[str, Any] = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "group": group}
        x = g.add("Conv", x, filters, *bias, **form)
        x = g.add("Relu", x) if g.chance(0.3) else x
    return x


def wide_conv(g: Draft, x: Value) -> Value:
    """With enough channels and pixels for Winograd's algorithm, in tiles of either size."""
    need(x.rank)
    x = g.input((x.shape[0], 16, g.one_of(7, 9, 11), g.one_of(8, 10, 11)))
    filters = g.weights((g.one_of(16, 17), 16, 3, 3), 144)
    bias = g.uniform(filters.shape[:1]) if g.chance() else None
    y = g.add("Conv", x, filters, bias, kernel_shape=[3, 3], pads=[g.one_of(1, 1, 0)] * 4)
    return epilogue(g, y)


def conv_transpose(g: Draft, x: Value) -> Value:
    channels, axes = channels_of(x), x.rank - 2
    filters = g.weights((channels, g.one_of(2, channels), *[g.one_of(2, 3)] * axes), channels * 2)
    bias = g.uniform(filters.shape[1:2]) if g.chance() else None
    return epilogue(g, g.add("ConvTranspose", x, filters, bias, strides=[g.one_of(1, 2)] * axes))


def dense_layer(g: Draft, x: Value) -> Value:
    """As in DenseNet, where a convolution's input is joined, normalised and activated first."""
    channels_of(x)
    if g.chance():
        x = g.add("Concat", x, g.add("Tanh", x), axis=1)
    x = batch_norm(g, x)
    return conv(g, g.attempt(activation, x) or x)


def fire_module(g: Draft, x: Value) -> Value:
    """As in SqueezeNet, where two branches are joined, perhaps pooled, and squeezed."""
    channels = channels_of(x)
    need(x.rank == 4)

    def branch(size: int) -> Value:
        filters = g.weights((g.one_of(16, 19), channels, size, size), channels * size**2)
        return g.add("Conv", x, filters, kernel_shape=[size] * 2, pads=[size // 2] * 4)

    y = g.add("Concat", branch(1), branch(3), axis=1)
    y = (g.attempt(pool, y) if g.chance() else None) or y
    filters = g.weights((g.one_of(3, 8), channels_of(y), 1, 1), channels_of(y))
    return epilogue(g, g.add("Conv", y, filters, kernel_shape=[1, 1]))


def pool(g: Draft, x: Value) -> Value:
    channels_of(x)
    op = g.one_of("MaxPool", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
    if op.startswith("Global"):
        return g.add(op, x)
    more = {"count_include_pad": g.one_of(0, 1)} if op == "AveragePool" else {}
    return g.add(op, x, exact=op == "MaxPool", **window(g, x, dilates=False), **more)


def resize(g: Draft, x: Value) -> Value:
    channels_of(x, 4)
    mode = g.one_of("nearest", "linear")
    # Factors that are powers of two put no sample near the border between two pixels.
    scales = [1, 1, *(g.one_of(2, 2, 1, 1 if size % 2 else 0.5) for size in x.shape[2:])]
    places = g.one_of("half_pixel", "asymmetric", *["align_corners"] * (mode == "linear"))
    more: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": places}
    return g.add("Resize", x, None, g.constant(scales), **more)


def product(g: Draft, x: Value) -> Value:
    need(x.rank)
    depth = x.shape[-1]
    width = g.one_of(depth, depth, 1, 3, 16, 19)
    if x.rank == 2 and g.chance(0.6):
        flip_a, flip_b = g.chance(0.2), g.chance()
        depth = x.shape[0 if flip_a else 1]
        matrix = g.weights((width, depth) if flip_b else (depth, width), depth)
        bias = g.uniform(g.one_of((width,), (width,), (1, width), (1,), ()))
        factors: dict[str, Any] = {name: g.one_of(1.0, 1.0, 1.0, 0.5) for name in ("alpha", "beta")}
        y = g.add("Gemm", x, matrix, g.one_of(bias, None), transA=flip_a, transB=flip_b, **factors)
    elif g.chance(0.2):
        y = g.add("MatMul", x, g.add("Transpose", g.weights((width, depth), depth)))
    else:
        shape = g.one_of(*[(depth, width)] * 6, (depth,), (*x.shape[-3:-2], depth, width))
        y = g.add("MatMul", x, g.weights(shape, depth))
    return epilogue(g, g.add("Add", y, g.uniform(y.shape[-1:])) if g.chance(0.4) else y)


def gated(g: Draft, x: Value) -> Value:
    """Swish, HardSwish and both GELUs as exporters spell them, at times with a wrong number."""

    def about(number: float) -> Value:
        return scalar(g, number * (1.1 if g.chance(0.06) else 1))

    kind = g.one_of("swish", "hard", "erf", "tanh")
    if kind == "swish":
        inner = either_order(g, "Mul", x, about(1.702)) if g.chance() else x
        return either_order(g, "Mul", x, g.add("Sigmoid", inner))
    if kind == "hard":
        return either_order(g, "Mul", x, g.add("HardSigmoid", x, alpha=g.one_of(1 / 6, 1 / 6, 0.2)))
    if kind == "erf":
        op, factor = g.one_of(("Div", math.sqrt(2)), ("Mul", math.sqrt(0.5)))
        curve = g.add("Erf", g.add(op, x, about(factor)))
    else:
        cube = g.add("Pow", x, scalar(g, 3)) if g.chance() else g.add("Mul", g.add("Mul", x, x), x)
        cubic = either_order(g, "Add", x, either_order(g, "Mul", cube, about(0.044715)))
        curve = g.add("Tanh", either_order(g, "Mul", cubic, about(math.sqrt(2 / math.pi))))
    a, b, c = g.random.sample([x, about(0.5), either_order(g, "Add", curve, about(1))], 3)
    return either_order(g, "Mul", g.add("Mul", a, b), c)


def layer_norm_formula(g: Draft, x: Value) -> Value:
    axes = [g.one_of(-1, -1, x.rank - 1, any_axis(g, x))]
    need(x.shape[axes[0]] > 2 and not is_open(x.shape[axes[0]]))
    centred = g.add("Sub", x, reduce(g, "ReduceMean", x, axes))
    square = g.add("Pow", centred, scalar(g, 2)) if g.chance() else g.add("Mul", centred, centred)
    variance = reduce(g, "ReduceMean", square, axes)
    padded = either_order(g, "Add", variance, scalar(g, g.one_of(1e-5, 0.1)))
    y = g.add("Div", centred, g.add("Sqrt", padded))
    for op in ("Mul", "Add")[: g.one_of(1, 2, 2)]:
        y = either_order(
            g, op, y, g.uniform(x.shape[-1:] if g.chance(0.8) else broadcastable(g, x))
        )
    return y


def root_mean_square(g: Draft, x: Value) -> Value:
    """The squares are too large for float16."""
    need(x.rank)
    large = g.add("Mul", x, g.constant(400))
    power = reduce(g, "ReduceMean", g.add("Mul", large, large), [-1])
    y = g.add("Div", large, g.add("Sqrt", g.add("Add", power, g.constant(4e4))))
    # They are too large to be compared, or computed with.
    del g.values[g.values.index(large) : -1]
    return y


def normalization(g: Draft, x: Value) -> Value:
    op = g.one_of(*["LayerNormalization"] * 2, "InstanceNormalization", "Softmax", "LogSoftmax")
    axis = g.one_of(-1, any_axis(g, x))
    if op.endswith("Softmax"):
        return g.add(op, x, axis=axis)
    if op == "InstanceNormalization":
        row = [channels_of(x)]
        return g.add(op, x, g.uniform(row), g.uniform(row), epsilon=0.01)
    scale, bias = g.uniform(x.shape[axis:]), g.uniform(x.shape[axis:])
    y = g.add(op, x, scale, g.one_of(bias, None), axis=axis, epsilon=g.one_of(1e-5, 0.1))
    return with_constant(g, y) if g.chance() else y


def masked(g: Draft, scores: Value, guarded: bool) -> Value:
    """A row may be masked whole. ONNX leaves open what NaNs then become, unless a guard follows."""
    kind = g.one_of("none", "add", "add", "fill")
    if kind == "add":
        return either_order(g, "Add", scores, partner(g, scores))
    if kind == "none":
        return scores
    if g.chance():
        need(not any(map(is_open, scores.shape[-2:])))
        mask = g.constant(np.tri(scores.shape[-2], scores.shape[-1]), np.bool_)
    else:
        mask = g.add("Greater", g.input(broadcastable(g, scores)), g.constant(-0.5))
    fill = scalar(g, g.one_of(-1e4, float(np.finfo(np.float32).min), *[-math.inf] * 2 * guarded))
    filled = g.add("Where", mask, *g.one_of((scores, fill), (scores, fill), (fill, scores)))
    # It is too large to be compared, or computed with.
    g.values.remove(filled)
    return filled


def attention(g: Draft, x: Value) -> Value:
    need(x.rank >= 2 and not is_open(x.shape[-1]))
    if x.rank == 3 and x.shape[-1] % 2 == 0 and g.chance():
        heads = g.add("Reshape", x, g.integers([0, 0, 2, x.shape[-1] // 2]))
        x = g.add("Transpose", heads, perm=[0, 2, 1, 3])
    shared = (*(g.one_of(dim, dim, 1) for dim in x.shape[:-2]), g.one_of(1, 5, 18), x.shape[-1])
    key = g.input(shared) if g.chance(0.4) else x
    value = g.add("Tanh", key) if g.chance(0.3) else key
    turned = g.add("Transpose", key, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    root, place = math.sqrt(x.shape[-1]), g.one_of("query", "key", "scores", "scores")
    query = g.add("Mul", x, scalar(g, g.one_of(1, 1, -1) / root)) if place == "query" else x
    turned = g.add("Div", turned, scalar(g, root)) if place == "key" else turned
    scores = g.add("MatMul", query, turned)
    scores = g.add("Div", scores, scalar(g, root)) if place == "scores" else scores
    guarded, axis = g.chance(0.4), g.one_of(-1, -1, -1, x.rank - 1, -2)
    shares = g.add("Softmax", masked(g, scores, guarded), axis=axis)
    if guarded:
        g.values.remove(shares)
        shares = g.add("Where", g.add("IsNaN", shares), g.constant(0), shares)
    return g.add("MatMul", shares, value)


def transpose(g: Draft, x: Value) -> Value:
    need(x.rank >= 2)
    middle = range(2, x.rank)
    to_last, to_first = [0, *middle, 1], [0, x.rank - 1, *(axis - 1 for axis in middle)]
    order = g.one_of(to_last, to_first, g.random.sample(range(x.rank), x.rank))
    return g.add("Transpose", x, perm=order, exact=True)


def reshape(g: Draft, x: Value) -> Value:
    axis = any_axis(g, x) % x.rank
    before, dim, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    match g.one_of("flatten", "merge", "split", "squeeze", "unsqueeze", "computed"):
        case "flatten":
            return g.add("Flatten", x, axis=axis, exact=True)
        case "merge":
            target = [*[0] * axis, -1, *after[1:]]
        case "split":
            need(dim % 2 == 0)
            target = [*[0] * axis, 2, -1, *after]
        case "squeeze":
            return g.add("Squeeze", x, g.integers([axis]), exact=True)
        case "unsqueeze":
            return g.add("Unsqueeze", x, g.integers([axis]), exact=True)
        case _:
            dims = g.add("Concat", g.add("Shape", x, end=axis + 1), g.integers([-1]), axis=0)
            return g.add("Reshape", x, dims, shape=(*before, dim, math.prod(after)))
    need(all(size <= 0 or not is_open(size) for size in target))
    return g.add("Reshape", x, g.integers(target), exact=True)


def part(g: Draft, x: Value) -> Value:
    axis = fixed_axis(g, x)
    size = x.shape[axis]
    cut = g.random.randrange(size)
    match g.one_of("Slice", "Slice", "Gather", "Split"):
        case "Slice":
            bounds = g.one_of((cut, 99999, 1), (0, cut + 1, 1), (0, size, 2), (-1, -99999, -1))
            start, end, step = (g.integers([each]) for each in bounds)
            axes = None if axis % x.rank == 0 and g.chance() else g.integers([axis])
            steps = None if bounds[2] == 1 and g.chance() else step
            return g.add("Slice", x, start, end, axes, steps, exact=True)
        case "Gather":
            indices = g.integers(g.one_of(cut, [cut, -1, 0]))
            return g.add("Gather", x, indices, axis=axis, exact=True)
    need(cut)
    before, after = x.shape[: axis % x.rank], x.shape[axis % x.rank + 1 :]
    pieces = [g.fresh((*before, length, *after)) for length in (cut, size - cut)]
    g.emit("Split", [x, g.integers([cut, size - cut])], pieces, axis=axis)
    return g.random.choice(pieces)


def grow(g: Draft, x: Value) -> Value:
    op = g.one_of("Concat", "Concat", "Concat", "Pad", "Expand", "Tile")
    axis = any_axis(g, x) % x.rank
    if op == "Concat":
        axis = g.one_of(axis, min(1, x.rank - 1))

        def others(value: Value) -> tuple[object, ...]:
            open_along = value.rank == x.rank and is_open(value.shape[axis])
            return value.rank, open_along, value.shape[:axis], value.shape[axis + 1 :]

        alike = [x, *(each for each in g.values if others(each) == others(x))]
        parts = [x, *g.random.choices(alike, k=g.one_of(1, 1, 2))]
        return g.add(op, *g.random.sample(parts, len(parts)), axis=axis, exact=True)
    if op == "Pad":
        pads = [0 if is_open(dim) or dim < 2 else g.one_of(0, 0, 1) for dim in x.shape * 2]
        mode = g.one_of("constant", "edge", "reflect")
        if g.opset >= 18 and g.chance(0.3):
            return g.add(
                op, x, g.integers(pads[axis :: x.rank]), None, g.integers([axis]), mode=mode
            )
        return g.add(op, x, g.integers(pads), mode=mode)
    if op == "Expand":
        return g.add(op, x, g.integers([2, *broadcastable(g, x)][g.one_of(0, 1) :] or [1]))
    return g.add(op, x, g.integers([1 + (each == axis) for each in range(x.rank)]))


def reduction(g: Draft, x: Value) -> Value:
    op = "Reduce" + g.one_of("Mean", "Mean", "Sum", "Max", "Min", "L2", "LogSumExp")
    axes = sorted({any_axis(g, x) % x.rank for _ in range(g.one_of(1, 1, 2, 3))})
    if x.rank > 2 and g.chance(0.3):
        axes = list(range(2, x.rank))
    y = reduce(g, op, x, axes, g.one_of(0, 1, 1))
    return g.add(g.one_of("Sub", "Mul"), x, y) if y.rank == x.rank and g.chance() else y


def no_change(g: Draft, x: Value) -> Value:
    match g.one_of("Identity", "Dropout", "Cast", "CastLike"):
        case "Dropout" if g.chance():
            return g.add("Dropout", x, None, g.constant(False, np.bool_), exact=True)
        case "Cast":
            need(x.exact or not g.has_halves)
            wide = g.add("Cast", x, to=g.one_of(TensorProto.FLOAT, TensorProto.DOUBLE))
            # ONNX Runtime always drops two casts in a row, and then fails if a body reads them.
            return g.add("Cast", g.add("Neg", wide), to=TensorProto.FLOAT)
        case "CastLike":
            return g.add("Add", x, g.add("CastLike", g.constant(0.5, np.float64), x, shape=()))
        case op:
            return g.add(op, x, exact=True)


def duplicate(g: Draft, x: Value) -> Value:
    """One step twice: the very same, or with other attributes and constants."""
    step = g.one_of(activation, with_constant, conv, product, pool, reduction, normalization)
    state = g.random.getstate()
    first = step(g, x)
    if g.chance(0.7):
        g.random.setstate(state)
    return g.add(g.one_of("Add", "Mul", "Max"), first, step(g, x))
