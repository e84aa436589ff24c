"""A random graph with its requests, and the answers that a runtime must give them."""

import math
import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from graph_drafts import all_nodes, with_batch
from graph_generator import RandomModel, random_model
from graph_reference import Reference, Tensor
from harness.running import TOLERANCE

# A step of float16. A fused Gelu has exact constants, where such a file has rounded ones.
HALF_TOLERANCE = 2**-10
# A request is passed over if this much noise after each operator that rounds moves its answer.
NOISE = 5e-7
NEVER_ROUND = {"Cast", "Concat", "Dropout", "Expand", "Gather", "Identity", "Max", "Min", "Where"}
SMALLEST_PEAK = 0.01
BATCH_SIZES = (3, 1, 2)
NO_DATA = (float(np.finfo(np.float32).min), float(np.finfo(np.float32).max), 1e20, -9999.0)


@dataclass
class Request:
    feeds: list[Tensor]
    expected: list[Tensor]
    # The error of each element. It is infinite for one that is not judged.
    allowed: list[Tensor]
    peer: list[Tensor] | None = None


def agree(actual: Tensor, expected: Tensor, allowed: Tensor) -> Tensor:
    a, b = actual.astype(np.float64), expected.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return (
            (a == b) | (np.isnan(a) & np.isnan(b)) | (np.abs(a - b) <= allowed) | np.isinf(allowed)
        )


def all_agree(answer: list[Tensor], request: Request, share: float) -> bool:
    triples = zip(answer, request.expected, request.allowed, strict=True)
    return all(a.shape == b.shape and agree(a, b, share * limit).all() for a, b, limit in triples)


def peak_of(y: Tensor) -> float:
    return float(np.abs(y[np.isfinite(y)].astype(np.float64)).max(initial=0))


class Asker:
    """Draws the requests of one model."""

    def __init__(self, drawn: RandomModel, seed: int) -> None:
        self._drawn, self._numbers = drawn, np.random.default_rng(seed)
        self._tolerance = HALF_TOLERANCE if drawn.has_halves else TOLERANCE

    def _exact(self, feeds: list[Tensor]) -> list[Tensor]:
        return Reference(np.float64).run(self._drawn.model.graph, feeds)

    def _shaken(self, node: onnx.NodeProto, y: Tensor) -> Tensor:
        if (
            node.op_type in NEVER_ROUND
            or node.output[0] in self._drawn.exact
            or y.dtype.kind != "f"
        ):
            return y
        return y * self._numbers.uniform(1 - NOISE, 1 + NOISE, y.shape)

    def _if_steady(self, request: Request) -> Request | None:
        """Rounding to a float16 output may take a whole step, however little the noise."""
        nearby = Reference(np.float32, self._shaken).run(self._drawn.model.graph, request.feeds)
        return (
            request if all_agree(nearby, request, 1 if self._drawn.has_halves else 1 / 8) else None
        )

    def ordinary(self, batch: int) -> Request | None:
        """None if it is ill conditioned."""
        feeds = [
            np.asarray(
                self._numbers.uniform(-2, 2, with_batch(each.shape, batch)), each.numpy_dtype
            )
            for each in self._drawn.inputs
        ]
        expected = self._exact(feeds)
        if any(0 < peak_of(y) < SMALLEST_PEAK or not y.any() for y in expected):
            return None
        allowed = [
            np.full(y.shape, self._tolerance * max(peak_of(y), SMALLEST_PEAK)) for y in expected
        ]
        return self._if_steady(Request(feeds, expected, allowed))

    def planted(self, ordinary: Request, values: tuple[float, ...]) -> Request | None:
        """The same request, with some of `values` in a few places."""
        feeds, marked = ([x.copy() for x in ordinary.feeds] for _ in range(2))
        for _ in range(self._numbers.integers(1, 4)):
            index = self._numbers.integers(len(feeds)) if self._numbers.random() < 0.5 else 0
            place = self._numbers.integers(feeds[index].size)
            value, largest = self._numbers.choice(values), np.finfo(feeds[index].dtype).max
            feeds[index].flat[place] = (
                np.clip(value, -largest, largest) if np.isfinite(value) else value
            )
            marked[index].flat[place] = math.nan
        expected = self._exact(feeds)
        # What depends on a huge value may overflow sooner or later, so only the rest is judged.
        without = self._exact(marked) if values == NO_DATA else expected
        allowed = []
        for y, other, usual in zip(expected, without, ordinary.allowed, strict=True):
            is_judged = agree(y, other, 0) & (np.isfinite(y) | (values != NO_DATA))
            limit = np.maximum(usual, self._tolerance * peak_of(np.asarray(y)[is_judged]))
            allowed.append(np.where(is_judged, limit, np.inf))
        return self._if_steady(Request(feeds, expected, allowed))


def draw(seed: int, tally: Counter[str]) -> tuple[RandomModel, list[Request]]:
    """The ordinary requests come first. No runtime has a say in which graphs are kept."""
    source = random.Random(seed)
    while True:
        drawn = random_model(source)
        asker = Asker(drawn, seed)
        requests = list(filter(None, map(asker.ordinary, BATCH_SIZES)))
        if len(requests) == len(BATCH_SIZES):
            break
        tally["graphs passed over"] += 1
    kinds = [(math.nan,), (math.inf, -math.inf), NO_DATA]
    source.shuffle(kinds)
    planted = list(filter(None, map(asker.planted, requests, kinds)))
    tally["requests with special values"] += len(planted)
    tally["such requests passed over"] += len(kinds) - len(planted)
    tally["nodes"] += len(list(all_nodes(drawn.model.graph.node)))
    tally["graphs in 16 bits"] += drawn.has_halves
    return drawn, requests + planted


def save(folder: Path, drawn: RandomModel, requests: list[Request]) -> None:
    """As tests/random/replay.cpp reads it."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(drawn.model, folder / "model.onnx")
    for number, request in enumerate(requests):
        inputs = {each.name: x for each, x in zip(drawn.inputs, request.feeds, strict=True)}
        kinds = {
            "allowed": request.allowed,
            "float64": request.expected,
            "peer": request.peer or [],
        }
        answers = {f"{kind} {at}": y for kind, ys in kinds.items() for at, y in enumerate(ys)}
        np.savez(folder / f"inputs_{number}.npz", **inputs)
        np.savez(folder / f"answers_{number}.npz", **answers)
