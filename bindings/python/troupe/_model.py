"""Compiled models and their streams."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from troupe import _core
from troupe._display import Described
from troupe._requests import Request
from troupe._values import Inputs, Outputs

if TYPE_CHECKING:
    from troupe._runtime import Runtime


class Model(Described):
    """A compiled graph, from `troupe.load`. Any number of threads may use it at once.

    Arrays are not copied, so leave an input unchanged until its request has ended. A `deadline` is
    in seconds from the call, waiting included.
    """

    _handle: _core.Model

    def __init__(self, handle: _core.Model, runtime: Runtime) -> None:
        self._handle = handle
        self.runtime = runtime

    def run(self, inputs: Inputs, *, deadline: float | None = None) -> Outputs:
        """Runs one request, on the calling thread if there is room. Ctrl-C cancels it."""
        return self._handle.run(inputs, deadline)

    def submit(self, inputs: Inputs, *, deadline: float | None = None) -> Request:
        """Starts one request and returns at once. Await it, or ask for its `result`."""
        return Request(self._handle.submit(inputs, deadline), self)

    def stream(self, max_in_flight: int = 4) -> Stream:
        return Stream(self._handle.stream(max_in_flight), self)

    def map(
        self, inputs: Iterable[Inputs], *, max_in_flight: int = 4, deadline: float | None = None
    ) -> Iterator[Outputs]:
        """Runs requests side by side, and yields their outputs in order.

        The first error is raised, and cancels the rest. So does leaving the loop.
        """
        stream = self.stream(max_in_flight)
        requests: deque[Request] = deque()
        try:
            for each in inputs:
                requests.append(stream.push(each, deadline=deadline))
                while requests and requests[0].done():
                    yield requests.popleft().result()
            while requests:
                yield requests[0].result()
                requests.popleft()
        finally:
            for request in requests:
                request.cancel()

    def monitor(
        self,
        function: Callable[[str, NDArray[Any]], object] | None,
        *,
        pattern: str = "",
        inputs: bool = False,
        every: int = 1,
    ) -> None:
        """Shows `function` the name and the value of each node's outputs, in later requests.

        Those then run unoptimised. None removes the monitor.
        """
        self._handle.monitor(function, {"pattern": pattern, "inputs": inputs, "every": every})

    @property
    def metadata(self) -> _core.Metadata:
        return self._handle.graph.metadata

    @property
    def device(self) -> str:
        return self._handle.device

    @property
    def actors(self) -> list[_core.Node]:
        """The nodes that are left after optimisation."""
        return self._handle.actors

    def placement(self) -> list[_core.Shard]:
        """What its workers hold now."""
        return self._handle.placement()

    def add_worker(self, address: str) -> None:
        """Gives a model on workers one more, while it runs."""
        self._handle.add_worker(address)

    def remove_worker(self, address: str) -> None:
        """Waits until the model has moved off one of its workers. No request fails for that."""
        self._handle.remove_worker(address)

    def _title(self) -> str:
        return f"Model {self._handle.graph.name!r}: {len(self.actors)} actors on {self.device}"


class Stream:
    """Requests that run side by side, and end in the order in which they were pushed.

    A `with` block drains it at the end.
    """

    def __init__(self, handle: _core.Stream, model: Model) -> None:
        self._handle = handle
        self._model = model

    def push(self, inputs: Inputs, *, deadline: float | None = None) -> Request:
        """Starts a request, first waiting for room if the stream is full."""
        handle = self._handle.push(inputs, deadline, True)
        assert handle is not None
        return Request(handle, self._model)

    def try_push(self, inputs: Inputs, *, deadline: float | None = None) -> Request | None:
        """Starts a request unless the stream is full."""
        handle = self._handle.push(inputs, deadline, False)
        return None if handle is None else Request(handle, self._model)

    def drain(self) -> None:
        """Waits until all that was pushed has ended."""
        self._handle.drain()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self.drain()
