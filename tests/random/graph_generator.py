"""Small random ONNX graphs, made of patterns in a row and inside branches and loops."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import graph_decoders
import graph_halves
import graph_patterns as patterns
import graph_quantized
from graph_drafts import BATCH, Draft, Shape, Value, all_nodes, need

FEWEST_NODES, MOST_NODES = 5, 25
REALS = {TensorProto.FLOAT: 17, TensorProto.FLOAT16: 2, TensorProto.BFLOAT16: 1}

Step = Callable[[Draft, Value], Value]


def same_shape(g: Draft, x: Value) -> Value:
    """A step or two in a body, which end in a value of the body's own."""

    def step(g: Draft, x: Value) -> Value:
        y = any_step(g)(g, x)
        need(y.shape == x.shape and len(g.nodes) <= 8)
        return y

    y = x
    for _ in range(g.one_of(0, 3, 3, 6)):
        y = g.attempt(step, y) or y
    return g.add("Identity", x) if y == x else y


def branch(g: Draft, x: Value) -> Value:
    need(g.depth < 2)
    match g.one_of("constant", "folded", "shape", "input", "input"):
        case "constant":
            condition = g.constant(g.chance(), np.bool_)
        case "folded":
            condition = g.add("Less", g.uniform(()), g.constant(0))
        case "shape":
            need(x.rank)
            condition = g.add("Greater", g.add("Shape", x, end=1), g.integers([2]))
        case _:
            condition = g.add("Greater", g.input(()), g.constant(0))
    outputs = [g.fresh(x.shape) for _ in range(g.one_of(1, 1, 2))]
    bodies = {}
    for name in ("then_branch", "else_branch"):
        body = g.body()
        bodies[name] = body.graph([], [same_shape(body, x) for _ in outputs])
    g.emit("If", [condition], outputs, **bodies)
    return g.random.choice(outputs)


def loop(g: Draft, x: Value) -> Value:
    """With a value that may be carried unchanged, work to hoist, and outputs nobody reads."""
    need(g.depth < 2)
    trips, body = g.one_of(0, 1, 2, 3, 4), g.body()
    index, going = body.fresh((), TensorProto.INT64), body.fresh((), TensorProto.BOOL)
    carried = [body.fresh(x.shape) for _ in range(g.one_of(1, 1, 2))]
    body.values += carried
    y = same_shape(body, carried[0])
    if g.chance():
        y = body.add("Add", y, same_shape(body, x))
    if g.chance(0.3):
        y = body.add("Sub", y, body.add("Cast", index, to=TensorProto.FLOAT))
    results = [y, *(body.add("Identity", g.random.choice(carried)) for _ in carried[1:])]
    stops_early = trips > 1 and g.chance(0.3)
    if stops_early:
        goes_on = body.add("Less", index, body.integers(trips - 2))
    else:
        goes_on = body.add("Identity", going)
    outputs = [g.fresh(x.shape) for _ in carried]
    if trips and x.rank < 5 and g.chance(0.4):
        results.append(patterns.activation(body, g.one_of(y, y, x)))
        outputs.append(g.fresh((trips - stops_early, *x.shape)))
    graph = body.graph([index, going, *carried], [goes_on, *results])
    first = [x, *(patterns.activation(g, x) for _ in carried[1:])]
    condition = g.constant(True, np.bool_) if stops_early or g.chance() else None
    g.emit("Loop", [g.integers(trips), condition, *first], outputs, body=graph)
    return g.random.choice(outputs)


STEPS: dict[Step, float] = {
    patterns.conv: 6,
    patterns.conv_transpose: 0.5,
    patterns.product: 3,
    patterns.activation: 1.5,
    patterns.with_constant: 1,
    patterns.with_partner: 2,
    patterns.select: 0.5,
    patterns.batch_norm: 0.5,
    patterns.pool: 2.5,
    patterns.resize: 2,
    patterns.gated: 1,
    patterns.layer_norm_formula: 1.5,
    patterns.normalization: 1.5,
    patterns.attention: 2,
    patterns.transpose: 2,
    patterns.reshape: 2,
    patterns.part: 2,
    patterns.grow: 3,
    patterns.reduction: 1.5,
    patterns.no_change: 0.7,
    patterns.duplicate: 1.5,
    patterns.light_convs: 1.5,
    patterns.wide_conv: 1.5,
    patterns.root_mean_square: 0.5,
    graph_decoders.rms_norm: 1,
    graph_decoders.rotary: 1.5,
    graph_decoders.small_layer: 2.5,
    graph_decoders.gated_unit: 1,
    patterns.dense_layer: 0.7,
    patterns.fire_module: 0.7,
    graph_decoders.last_logits: 1,
    graph_decoders.cached_attention: 3,
    graph_quantized.between_quantizers: 2.5,
    graph_quantized.in_operator_form: 1,
    branch: 1,
    loop: 1,
}


def any_step(g: Draft) -> Step:
    return g.random.choices(list(STEPS), list(STEPS.values()))[0]


def first_shape(g: Draft) -> Shape:
    batch, channels = g.one_of(1, 2, BATCH, BATCH), g.one_of(1, 2, 3, 4, 8, 16, 19)
    rank = g.one_of(2, 3, 3, 4, 4, 4, 4, 5)
    sizes = [
        g.one_of(1, 2, 3, 4) if rank == 5 else g.one_of(1, 3, 4, 5, 6, 8) for _ in range(2, rank)
    ]
    return (batch, channels, *sizes)


@dataclass(frozen=True)
class RandomModel:
    model: onnx.ModelProto
    inputs: list[Value]
    # The names of the values that no correct runtime rounds.
    exact: set[str]
    has_halves: bool

    @property
    def has_integer_products(self) -> bool:
        products = ("ConvInteger", "MatMulInteger", "QLinearConv")
        return any(node.op_type in products for node in all_nodes(self.model.graph.node))

    @property
    def has_special_constants(self) -> bool:
        """Whether an infinity or NaN goes into arithmetic, rather than into a mask."""
        nodes = list(all_nodes(self.model.graph.node))
        graphs = [self.model.graph, *(each.g for node in nodes for each in node.attribute)]
        operands = {name for node in nodes if node.op_type != "Where" for name in node.input}
        constants = (
            each for graph in graphs for each in graph.initializer if each.name in operands
        )
        return not all(np.isfinite(numpy_helper.to_array(each)).all() for each in constants)


def finished(g: Draft, outputs: list[Value]) -> RandomModel:
    graph, inputs = g.graph(g.inputs, outputs), g.inputs
    if g.has_halves:
        graph_halves.narrow(graph, g.real)
        # NumPy's files cannot hold bfloat16.
        if g.real == TensorProto.BFLOAT16 or g.chance():
            graph_halves.keep_ports_in_float32(graph, g.real)
        inputs = [
            replace(each, name=port.name, dtype=port.type.tensor_type.elem_type)
            for each, port in zip(inputs, graph.input, strict=True)
        ]
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", g.opset)], ir_version=10
    )
    return RandomModel(model, inputs, g.exact, g.has_halves)


def random_model(source: random.Random) -> RandomModel:
    """It may be ill conditioned."""
    real = source.choices(list(REALS), list(REALS.values()))[0]
    while True:
        g = Draft(source, source.choice([17, 18, 20, 21]), real)
        x = g.input(first_shape(g))
        ends = []
        wanted = source.randint(FEWEST_NODES, MOST_NODES - 3)
        while (count := len(list(all_nodes(g.nodes)))) < wanted:
            start = x if g.chance(0.8) else source.choice(g.values)
            if y := g.attempt(any_step(g), start):
                ends += [x] if start != x and x not in g.inputs else []
                x = y
        if count > MOST_NODES:
            continue
        # A value that a fusion would swallow may be an output as well.
        computed = [each for each in g.values if each not in g.inputs]
        ends += [each for each in g.wanted if each in computed]
        outputs = dict.fromkeys([x, *ends, *source.choices(computed, k=g.one_of(0, 0, 1, 2))])
        return finished(g, list(outputs))
