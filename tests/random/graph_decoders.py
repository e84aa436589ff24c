"""The parts of a language model as exporters spell them, and near misses."""

import math

import numpy as np

from graph_drafts import Draft, Value, is_open, need
from graph_patterns import (
    activation,
    either_order,
    gated,
    masked,
    reduce,
    scalar,
    with_constant,
)
from graph_quantized import byte_weights


def rms_norm(g: Draft, x: Value) -> Value:
    need(x.rank and not is_open(x.shape[-1]))
    power = reduce(g, "ReduceMean", g.add("Pow", x, scalar(g, 2)), [g.one_of(-1, -1, -1, 0)])
    root = g.add("Sqrt", g.add("Add", power, scalar(g, 0.1)))
    y = either_order(g, "Mul", x, g.add("Div", scalar(g, g.one_of(1, 1, 1, 2)), root))
    return either_order(g, "Mul", y, g.uniform(g.one_of(x.shape[-1:], x.shape[-1:], ())))


def rotary(g: Draft, x: Value) -> Value:
    need(x.rank and not is_open(x.shape[-1]) and x.shape[-1] > 1)
    length = x.shape[-1]
    split = g.one_of(length // 2, length // 2, 1)

    def features(start: int, end: int) -> Value:
        return g.add("Slice", x, *(g.integers([each]) for each in (start, end, -1)))

    parts = [g.add("Neg", features(split, g.one_of(length, 2**63 - 1))), features(0, split)]
    turned = g.add("Concat", *g.one_of(parts, parts, parts[::-1]), axis=-1)
    cosines, sines = (g.uniform(g.one_of((length,), (length,), (1,))) for _ in range(2))
    return g.add("Add", either_order(g, "Mul", x, cosines), either_order(g, "Mul", turned, sines))


def _layer(g: Draft, x: Value, width: int) -> Value:
    return g.add("MatMul", x, g.weights((x.shape[-1], width), x.shape[-1]))


def small_layer(g: Draft, x: Value) -> Value:
    """Its weights alone are quantised, by columns or by rows."""
    need(x.rank and not is_open(x.shape[-1]))
    shape, axis = (x.shape[-1], g.one_of(5, 16, 70)), g.one_of(1, 1, 0)
    codes, dtype, zero = byte_weights(g, shape)
    scales = np.array(g.random.choices([1, 0.75], k=shape[axis])) / 64 / math.sqrt(shape[0])
    zeros = g.constant(np.full(scales.shape, zero), dtype) if zero or g.chance() else None
    weights = g.add("DequantizeLinear", codes, g.constant(scales), zeros, axis=axis)
    return g.add("MatMul", x, weights)


def gated_unit(g: Draft, x: Value) -> Value:
    need(x.rank and not is_open(x.shape[-1]))
    return either_order(g, "Mul", gated(g, _layer(g, x, 5)), _layer(g, x, g.one_of(5, 5, 1)))


def last_logits(g: Draft, x: Value) -> Value:
    need(x.rank >= 2 and not is_open(x.shape[-1]))
    logits = _layer(g, x, 7)
    logits = g.one_of(activation, with_constant)(g, logits) if g.chance() else logits
    return g.add("Gather", logits, g.integers(g.one_of(-1, [0])), axis=g.one_of(-2, -2, 0, -1))


def cached_attention(g: Draft, x: Value) -> Value:
    """Over keys that are added to a cache, and whose heads are then repeated."""
    need(x.rank)
    batch, groups, repeats, depth = x.shape[0], g.one_of(1, 2), g.one_of(2, 3), g.one_of(2, 3)
    heads, length = groups * repeats, 6
    query = g.input((batch, g.one_of(heads, heads, heads, 1), 2, depth))
    cache = g.add("Concat", *(g.input((batch, groups, count, depth)) for count in (4, 2)), axis=2)
    g.wanted.append(cache)
    items = g.add("Shape", g.one_of(cache, query), end=1)

    def sizes(*rest: int) -> Value:
        return g.add("Concat", items, g.integers(rest), axis=0)

    # With the new axis in front of the heads, a head serves other queries.
    axis = g.one_of(2, 2, 2, 1)
    five = (*(groups, repeats)[:: 1 if axis == 2 else -1], length, depth)
    wide = g.add("Unsqueeze", cache, g.integers([axis]))
    wide = g.add("Expand", wide, sizes(*five), shape=(batch, *five))
    four = (heads, length, depth)
    keys = g.add("Reshape", wide, sizes(*four), shape=(batch, *four))
    scores = g.add("MatMul", query, g.add("Transpose", keys, perm=[0, 1, 3, 2]))
    scores = g.add("Div", scores, g.constant(math.sqrt(depth)))
    return g.add("MatMul", g.add("Softmax", masked(g, scores, guarded=False), axis=-1), keys)
