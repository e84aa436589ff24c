"""An ONNX graph under construction that knows its shapes, and can take a step back."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

# Stands for a dynamic batch size while shapes are worked out. It is a prime, and no fixed
# dimension is as large, so its multiples are the open dimensions.
BATCH = 1009
MOST_ELEMENTS = 4000

Shape = tuple[int, ...]


class Misfit(Exception):
    """A step does not suit the value that it was given."""


def need(condition: object) -> None:
    if not condition:
        raise Misfit


def is_open(dim: int) -> bool:
    return dim % BATCH == 0


def with_batch(shape: Shape, batch: int) -> Shape:
    def size(dim: int) -> int:
        return size(dim // BATCH) * batch if is_open(dim) else dim

    return tuple(map(size, shape))


@dataclass(frozen=True)
class Value:
    name: str
    shape: Shape
    dtype: int = TensorProto.FLOAT
    # Whether every correct runtime computes the very same bits, so that it may be rounded.
    exact: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.dtype)

    def info(self) -> onnx.ValueInfoProto:
        dims = ["batch" if dim == BATCH else None if is_open(dim) else dim for dim in self.shape]
        return helper.make_tensor_value_info(self.name, self.dtype, dims)


@dataclass
class Draft:
    random: random.Random
    opset: int
    # The dtype that the graph's float32 will become.
    real: int = TensorProto.FLOAT
    names: Iterator[int] = field(default_factory=itertools.count)
    # The names of the exact values, in bodies too.
    exact: set[str] = field(default_factory=set)
    depth: int = 0
    inputs: list[Value] = field(default_factory=list)
    # The float tensors that later steps may read.
    values: list[Value] = field(default_factory=list)
    # Those of them that the graph should give, as it would a cache.
    wanted: list[Value] = field(default_factory=list)
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)

    @property
    def has_halves(self) -> bool:
        return self.real != TensorProto.FLOAT

    def chance(self, probability: float = 0.5) -> bool:
        return self.random.random() < probability

    def one_of(self, *options: Any) -> Any:  # noqa: ANN401
        return self.random.choice(options)

    def fresh(self, shape: Shape, dtype: int = TensorProto.FLOAT) -> Value:
        return Value(f"v{next(self.names)}", shape, dtype)

    def body(self) -> "Draft":
        """A graph inside this one, which may read its values."""
        return replace(
            self, depth=self.depth + 1, inputs=[], values=[*self.values], nodes=[], constants=[]
        )

    def input(self, shape: Shape) -> Value:
        need(self.depth == 0 and math.prod(with_batch(shape, 2)) <= MOST_ELEMENTS)
        self.inputs.append(replace(self.fresh(shape), exact=True))
        self.values.append(self.inputs[-1])
        return self.inputs[-1]

    def constant(self, numbers: ArrayLike, dtype: type = np.float32) -> Value:
        array: Any = np.asarray(numbers, dtype)
        value = self.fresh(array.shape, helper.np_dtype_to_tensor_dtype(array.dtype))
        self.constants.append(numpy_helper.from_array(array, value.name))
        return replace(value, exact=True)

    def integers(self, numbers: ArrayLike) -> Value:
        return self.constant(numbers, np.int64)

    def uniform(
        self, shape: Sequence[int], low: float = -1, high: float = 1, dtype: type = np.float32
    ) -> Value:
        need(not any(map(is_open, shape)))
        numbers = np.random.default_rng(self.random.getrandbits(32)).uniform(low, high, shape)
        return self.constant(numbers, dtype)

    def weights(self, shape: Sequence[int], fan_in: int) -> Value:
        bound = math.sqrt(3 / fan_in)
        return self.uniform(shape, -bound, bound)

    def emit(
        self,
        op: str,
        inputs: Sequence[Value | None],
        outputs: Sequence[Value],
        **attributes: Any,  # noqa: ANN401
    ) -> None:
        names = [each.name if each else "" for each in inputs]
        self.nodes.append(helper.make_node(op, names, [y.name for y in outputs], **attributes))
        self.exact |= {y.name for y in outputs if y.exact}
        self.values += [y for y in outputs if y.dtype == TensorProto.FLOAT]

    def add(
        self,
        op: str,
        *inputs: Value | None,
        shape: Shape | None = None,
        exact: bool = False,
        **attributes: Any,  # noqa: ANN401
    ) -> Value:
        """`exact` says that the operator rounds nothing. `shape` is needed if ONNX cannot tell."""
        given = [each for each in inputs if each]
        names = [each.name if each else "" for each in inputs]
        try:
            found = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(op, self.opset),
                helper.make_node(op, names, ["y"], **attributes),
                {
                    each.name: helper.make_tensor_type_proto(each.dtype, each.shape)
                    for each in given
                },
                {each.name: each for each in self.constants if each.name in names},
                opset_imports=[helper.make_opsetid("", self.opset)],
            )["y"].tensor_type
        except onnx.shape_inference.InferenceError as error:
            raise Misfit from error
        if shape is None:
            shape = tuple(dim.dim_value for dim in found.shape.dim)
        need(len(shape) <= 5 and all(0 < dim < BATCH or (dim and is_open(dim)) for dim in shape))
        need(math.prod(with_batch(shape, 2)) <= MOST_ELEMENTS)
        exact = exact and all(each.exact for each in given)
        output = replace(self.fresh(shape, found.elem_type), exact=exact)
        self.emit(op, inputs, [output], **attributes)
        return output

    def attempt(self, step: Callable[["Draft", Value], Value], x: Value) -> Value | None:
        """Leaves no trace of a step that does not fit."""
        lists: list[list[Any]] = [self.inputs, self.values, self.nodes, self.constants]
        lengths = [len(each) for each in lists]
        try:
            return step(self, x)
        except Misfit:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
            return None

    def graph(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> onnx.GraphProto:
        ports = [[each.info() for each in side] for side in (inputs, outputs)]
        return helper.make_graph(self.nodes, "random", ports[0], ports[1], self.constants)


def all_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """With those in their bodies."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g.node)
