"""What a pipeline is made of.

An item is a dictionary of fields. Arrays pass as tensors, without a copy, and a function sees them
read-only. Any other value passes as the Python object that it is, unless a model reads it.
Several threads may call a function at once. An exception fails only its own item.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

from troupe._errors import Error
from troupe._model import Model
from troupe._options import Overload
from troupe._values import Inputs, Outputs, as_dict

__all__ = [
    "Batching",
    "Expand",
    "Feedback",
    "Gather",
    "Infer",
    "Map",
    "Padding",
    "PerStream",
    "Processor",
    "Route",
    "Stage",
    "TimeJoin",
]


@dataclass(frozen=True)
class TimeJoin:
    """Pairs each item of the first stage in `reads` with one of each other, by their timestamps.

    An item that finds no partner, or that is nobody's partner, fails as dropped.
    """

    #: The most seconds by which the timestamps may differ.
    tolerance: float
    match: Literal["nearest", "latest"] = "nearest"
    #: How many seconds it waits for a side that is silent.
    max_wait: float = 1
    #: How many items each side holds.
    capacity: int = 256


@dataclass(frozen=True)
class Stage:
    """What every stage has."""

    name: str
    _: KW_ONLY
    #: By default the stage before it. With several, it joins an item from each. "input" is what is
    #: pushed.
    reads: Sequence[str] = ()
    #: How many items of each stream may wait for it, and what happens to one more.
    capacity: int = 16
    overload: Overload = "block"
    #: The most calls or batches under way at once. Raise it for a function that mostly waits.
    concurrency: int | None = None
    #: A Map or an Infer works on one item in this many. Those between get its last good result.
    every: int = 1
    #: Has it join the items of `reads` by their timestamps, rather than one by one.
    by_time: TimeJoin | None = None


@dataclass(frozen=True)
class Map(Stage):
    """Gives one item for each."""

    function: Callable[[Outputs], Inputs]


@dataclass(frozen=True)
class Expand(Stage):
    """Gives any number of items for each, usually from a generator function."""

    function: Callable[[Outputs], Iterable[Inputs] | None]


class Processor(Protocol):
    """What a stage keeps for one stream. It may also have a `flush()`, for after the last item."""

    def process(self, item: Outputs, /) -> Iterable[Inputs] | None: ...


@dataclass(frozen=True)
class PerStream(Stage):
    """The same with state. A stream's first item has `function` make a processor for its key."""

    function: Callable[[str], Processor]


@dataclass(frozen=True)
class Gather(Stage):
    """Gives one item for each that the nearest Expand or PerStream took.

    The function gets that item, and for each of its parts either an item or an exception.
    """

    function: Callable[[Outputs, list[Outputs | Error]], Inputs]


@dataclass(frozen=True)
class Route(Stage):
    """Passes each item to one of the stages that read it. The function returns that one's name."""

    function: Callable[[Outputs], str]


@dataclass(frozen=True)
class Feedback:
    """An output that is an input for the stream's next item. By default it starts as zeros."""

    output: str
    input: str
    initial: object = None


@dataclass(frozen=True)
class Padding:
    """An axis of an input or an output along which items may differ in length."""

    name: str
    axis: int = 1
    value: float = 0


@dataclass(frozen=True)
class Batching:
    """How items of any streams are joined into one request. An item is a batch of one."""

    max_size: int
    #: In seconds. A batch that is not full waits only while another is running.
    max_wait: float = 0.001
    #: The batch axis of each input and output for which it is not the first.
    axes: dict[str, int] = field(default_factory=dict)
    padding: Sequence[Padding] = ()
    buckets: Sequence[int] = ()


@dataclass(frozen=True)
class Infer(Stage):
    """Runs a model on the fields that are named like its inputs, and gives its outputs."""

    model: Model
    _: KW_ONLY
    batching: Batching | None = None
    feedback: Sequence[Feedback] = ()
    #: Inputs that are the same for every item.
    constants: Mapping[str, Any] = field(default_factory=dict)
    #: The field for each input and output that is not named like it.
    fields: dict[str, str] = field(default_factory=dict)
    #: Fields of the item that go on beside the outputs.
    keep: Sequence[str] = ()
    #: Whether all streams use the model's own state of its custom operators.
    shares_state: bool = False


def _stepper(items: Iterable[Inputs] | None) -> Callable[[], Outputs | None]:
    """A function that gives the next item, or None at the end."""
    if isinstance(items, Mapping):
        raise TypeError("the stage must yield its items or return a list, but returned one item")
    remaining = map(as_dict, () if items is None else items)
    return lambda: next(remaining, None)
