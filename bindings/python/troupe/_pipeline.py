"""Pipelines and their streams."""

from __future__ import annotations

import itertools
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, is_dataclass
from typing import TYPE_CHECKING, Any

from troupe import _core
from troupe._errors import InvalidArgumentError
from troupe._model import Model
from troupe._options import PipelineOptions, StreamOptions
from troupe._requests import Request
from troupe._runtime import Runtime, default_runtime
from troupe._values import Inputs, Outputs, as_array
from troupe.stages import Expand, Gather, Infer, Map, PerStream, Route, Stage

if TYPE_CHECKING:
    from typing_extensions import Unpack

_KINDS = (Map, Expand, PerStream, Gather, Route, Infer)
# Each call has a thread, and a crowd of those that want the GIL would crawl.
_MOST_CALLS = 32
_keys = itertools.count()


@dataclass(frozen=True)
class Delivery:
    """An item that has left the pipeline, or the report of one that failed or was dropped."""

    #: Which push it came from, counting from 0.
    sequence: int
    #: The stage that it left by.
    stage: str
    #: One of these two is None. The arrays are read-only.
    outputs: Outputs | None
    error: BaseException | None
    #: The source that it was pushed to, and its timestamp in seconds if it had one.
    source: str = "input"
    timestamp: float | None = None

    def result(self) -> Outputs:
        """Returns the outputs, or raises the error."""
        if self.error is not None:
            raise self.error
        assert self.outputs is not None
        return self.outputs


class Pipeline:
    """Stages joined by bounded channels. Any thread may use it.

        with troupe.Pipeline([stages.Map("read", read), stages.Infer("classify", model)]) as line:
            for done in line.process({"path": path} for path in paths):
                print(done.error or done.outputs)

    A `with` block waits for the items at its end, unless it ends by an exception. The runtime is by
    default that of the models.
    """

    def __init__(
        self,
        stages: Iterable[Stage],
        *,
        runtime: Runtime | None = None,
        **options: Unpack[PipelineOptions],
    ) -> None:
        stages = list(map(_checked, stages))
        of_models = (stage.model.runtime for stage in stages if isinstance(stage, Infer))
        self.runtime = runtime or next(of_models, None) or default_runtime()
        self._is_closing = False
        self._names = [stage.name for stage in stages]
        sources = options.get("sources") or ["input"]
        wanted = _model_inputs(stages, sources[0])
        self._intakes = {source: _core.Intake(wanted.get(source, [])) for source in sources}
        self._intake = self._intakes[sources[0]]
        described = [_describe(each, wanted.get(each.name, []), self.runtime) for each in stages]
        settings = {"result_concurrency": _MOST_CALLS, **options}
        self._handle = _core.Pipeline.create(self.runtime._handle, described, settings)

    def process(
        self,
        items: Iterable[Inputs],
        *,
        deadline: float | None = None,
        **options: Unpack[StreamOptions],
    ) -> Iterator[Delivery]:
        """Sends the items through as one stream, and yields what becomes of them, in order.

        It takes the next item only when there is room, and the stages wait for a slow reader.
        Leaving the loop cancels the rest.
        """
        inbox = _Inbox(lambda: self._is_closing or self.runtime._handle.is_closed())
        stream = self.open(on_result=inbox.put, on_end=inbox.end, **options)

        def is_taken(item: Inputs) -> bool:
            try:
                return stream.try_push(item, deadline=deadline)
            except InvalidArgumentError:
                if stream.is_open or not options.get("ends_on_failure"):
                    raise
                return True

        try:
            for item in items:
                # Waiting in `push` would leave nobody to read, and so to make room.
                while not is_taken(item):
                    yield from inbox.take(timeout=0.002)
                yield from inbox.take(timeout=0)
                if options.get("ends_on_failure") and not stream.is_open:
                    break
            stream.close()
            while not inbox.has_ended:
                yield from inbox.take(timeout=None)
        finally:
            stream.cancel()
            inbox.abandon()

    def submit(self, item: Inputs, *, deadline: float | None = None, priority: int = 0) -> Request:
        """Sends one item through as a stream of its own, which must give one result."""
        return Request(self._handle.submit(item, self._intake, deadline, priority), self)

    def open(
        self,
        key: str | None = None,
        *,
        on_result: Callable[[Delivery], object] | None = None,
        on_end: Callable[[str], object] | None = None,
        **options: Unpack[StreamOptions],
    ) -> PipelineStream:
        """A stream's callbacks run one at a time, and what they raise is logged.

        `on_end` is the last call, and gets "closed", "idle", "failed", "cancelled" or "shut_down".
        """

        def deliver(
            sequence: int,
            stage: str,
            result: Outputs | BaseException,
            source: str,
            time: float | None,
        ) -> None:
            if isinstance(result, BaseException):
                delivery = Delivery(sequence, stage, None, result, source, time)
            else:
                delivery = Delivery(sequence, stage, result, None, source, time)
            _call_logged(on_result or _log_failure, delivery)

        callbacks = {
            "on_result": deliver,
            "on_end": on_end and (lambda end: _call_logged(on_end, end)),
        }
        key = f"stream {next(_keys)}" if key is None else key
        return PipelineStream(self._handle.open(key, {**options, **callbacks}), self)

    def find(self, key: str) -> PipelineStream | None:
        """The open stream with this key."""
        handle = self._handle.find(key)
        return None if handle is None else PipelineStream(handle, self)

    def swap_model(self, stage: str, model: Model, samples: Iterable[Inputs] = ()) -> None:
        """Warms a model up, and has a stage use it from now on. No item is lost."""
        self._handle.swap_model(stage, model._handle, list(samples))

    def counters(self) -> dict[str, _core.StageCounters]:
        """For each stage, and for the channel of "results"."""
        return {each.name: each for each in self._handle.counters()}

    def path_counters(self) -> list[_core.PathCounters]:
        """For each way that a result has come: its source, the branches, and its last stage."""
        return self._handle.path_counters()

    def to_dot(self) -> str:
        """Its sources, stages and channels in Graphviz's language."""
        return self._handle.to_dot()

    def reset_counters(self) -> None:
        self._handle.reset_counters()

    def close(self, *, wait: bool = True) -> None:
        """Closes every stream and waits for them. Without `wait`, their items end as shut down."""
        self._is_closing = True
        try:
            if wait and not self._handle.is_closed():
                self._handle.finish()
        finally:
            self._handle.close()

    def __enter__(self) -> Pipeline:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.close(wait=failure is None)

    def __repr__(self) -> str:
        return f"<troupe.Pipeline of {', '.join(self._names)}>"


class PipelineStream:
    """Items that share each stage's state and keep their order.

    A `with` block closes it and waits for it, or cancels it if the block ends by an exception.
    """

    def __init__(self, handle: _core.PipelineStream, pipeline: Pipeline) -> None:
        self._handle = handle
        self._pipeline = pipeline
        self._intake = pipeline._intake

    @property
    def key(self) -> str:
        return self._handle.key

    @property
    def is_open(self) -> bool:
        return self._handle.is_open()

    def push(
        self, item: Inputs, *, timestamp: float | None = None, deadline: float | None = None
    ) -> bool:
        """Waits for room if the first channel blocks, and returns False if it refuses.

        A timestamp is in seconds. If it is before the source's last, the item fails.
        """
        return self._handle.push(item, self._intake, timestamp, deadline, True)

    def try_push(
        self, item: Inputs, *, timestamp: float | None = None, deadline: float | None = None
    ) -> bool:
        """Where `push` would wait or be refused, it returns False and nothing is reported."""
        return self._handle.push(item, self._intake, timestamp, deadline, False)

    def source(self, name: str) -> PipelineStream:
        """The same stream, but its pushes go to this one of the pipeline's `sources`."""
        same = PipelineStream(self._handle.source(name), self._pipeline)
        same._intake = self._pipeline._intakes[name]
        return same

    def drain(self) -> None:
        """Waits until the stages and `on_result` have dealt with all that was pushed."""
        self._handle.drain()

    def close(self) -> None:
        """Returns at once. The items that were pushed go on, and then each stage is flushed."""
        self._handle.close()

    def cancel(self) -> None:
        """Returns at once. The items in the pipeline are reported as cancelled."""
        self._handle.cancel()

    def wait(self) -> str:
        """Waits until `on_end` has returned, and returns what that got."""
        return self._handle.wait()

    def __enter__(self) -> PipelineStream:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is not None:
            return self.cancel()
        self.close()
        self.wait()


class _Inbox:
    """A stream's deliveries until they are read. It holds a few, unless the reader may be gone."""

    CAPACITY = 16

    def __init__(self, is_closing: Callable[[], bool]) -> None:
        self._is_closing = is_closing
        self._changed = threading.Condition()
        self._waiting: list[Delivery] = []
        self._is_complete = False
        #: Whether the last has been taken.
        self.has_ended = False

    def put(self, delivery: Delivery) -> None:
        with self._changed:
            while len(self._waiting) >= self.CAPACITY and not self._is_closing():
                self._changed.wait(0.1)
            self._waiting.append(delivery)
            self._changed.notify_all()

    def end(self, _how: str) -> None:
        with self._changed:
            self._is_complete = True
            self._changed.notify_all()

    def take(self, timeout: float | None) -> list[Delivery]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_complete, timeout)
            taken, self._waiting, self.has_ended = self._waiting, [], self._is_complete
            self._changed.notify_all()
            return taken

    def abandon(self) -> None:
        self._is_closing = lambda: True
        self.take(timeout=0)


def _call_logged(callback: Callable[[Any], object], argument: object) -> None:
    try:
        callback(argument)
    except Exception:
        logging.getLogger("troupe").exception("a stream's callback raised an exception")


def _log_failure(delivery: Delivery) -> None:
    if delivery.error is not None:
        logging.getLogger("troupe").warning(
            "item %d failed, in a stream with no on_result",
            delivery.sequence,
            exc_info=delivery.error,
        )


def _model_inputs(stages: Sequence[Stage], first_source: str) -> dict[str, list[_core.Port]]:
    """For each stage, the inputs of the models that read it, under the names of their fields."""
    befores = [first_source, *(each.name for each in stages)]
    reads = {
        each.name: each.reads or [before] for before, each in zip(befores, stages, strict=False)
    }
    routes = {each.name for each in stages if isinstance(each, Route)}
    wanted: dict[str, list[_core.Port]] = {}
    for stage in stages:
        if not isinstance(stage, Infer):
            continue
        ports = [
            port.renamed(stage.fields.get(port.name, port.name)) for port in stage.model.inputs
        ]
        sources = list(reads[stage.name])
        for source in sources:
            wanted.setdefault(source, []).extend(ports)
            # A route passes on what it was given.
            sources += (
                [each for each in reads[source] if each not in sources] if source in routes else []
            )
    return wanted


def _plain(value: object) -> object:
    """Dataclasses as dictionaries, with no copy of what is in them."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if is_dataclass(value):
        return {key: _plain(each) for key, each in vars(value).items()}
    return value


def _checked(stage: Stage) -> Stage:
    if not isinstance(stage, _KINDS):
        raise TypeError(f"a stage is one of troupe.stages, not a {type(stage).__name__}")
    if isinstance(stage, Infer) and not isinstance(stage.model, Model):
        raise TypeError(f"stage {stage.name!r} needs a model from troupe.load")
    return stage


def _describe(stage: Stage, ports: list[_core.Port], runtime: Runtime) -> dict[str, object]:
    kind = next(each.__name__ for each in _KINDS if isinstance(stage, each))
    described: dict[str, object] = {**vars(stage), "kind": kind, "by_time": _plain(stage.by_time)}
    if isinstance(stage, Infer):
        dtypes = {port.name: port.dtype for port in stage.model.inputs}
        constants = {
            name: each if hasattr(each, "__dlpack__") else as_array(each, dtypes.get(name))
            for name, each in stage.constants.items()
        }
        nested = {"batching": _plain(stage.batching), "feedback": _plain(stage.feedback)}
        return {**described, **nested, "model": stage.model._handle, "constants": constants}
    if stage.concurrency is None:
        # A stage that yields may be held up by a slow stream, so it needs calls to spare.
        yields = isinstance(stage, Expand | PerStream)
        described["concurrency"] = _MOST_CALLS if yields else min(runtime.threads + 1, _MOST_CALLS)
    return {**described, "ports": ports}
