"""OpenVINO, as a peer to time."""

import sys
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path

from harness.running import Feeds
from peers.engine import Settings

# Its model converter reports each import to its makers. Nothing here needs either module.
sys.modules.update(dict.fromkeys(["openvino.tools.ovc", "openvino_telemetry"]))  # type: ignore[arg-type]

import openvino  # noqa: E402


@cache
def _core() -> openvino.Core:
    return openvino.Core()


def _properties(settings: Settings) -> dict[str, object]:
    # Left alone, it picks bf16 where the CPU has it, and quantises activations and caches.
    precision = "bf16" if settings.precision == "bf16" else "f32"
    properties: dict[str, object] = {
        "INFERENCE_PRECISION_HINT": precision,
        "KV_CACHE_PRECISION": precision,
        "INFERENCE_NUM_THREADS": settings.threads * settings.streams,
        "PERFORMANCE_HINT": "THROUGHPUT" if settings.queue else "LATENCY",
    }
    if settings.precision != "int8":
        properties["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = "0"
    if not settings.queue:
        properties["NUM_STREAMS"] = str(settings.streams)
    if settings.shares_cores:
        properties["ENABLE_CPU_PINNING"] = False
    return properties


def _set_inputs(request: openvino.InferRequest, feeds: Feeds) -> None:
    for name, values in feeds.items():
        request.set_tensor(name, openvino.Tensor(values, shared_memory=values.size > 1))


class OpenVino:
    """An `engine.Engine`."""

    def __init__(self, model: Path, sample: Feeds, settings: Settings) -> None:
        graph = _core().read_model(model)
        if settings.static:
            graph.reshape({name: openvino.PartialShape(sample[name].shape) for name in sample})
        self._compiled = _core().compile_model(graph, "CPU", _properties(settings))
        self._outputs = [output.any_name for output in self._compiled.outputs]

    @cached_property
    def _requests(self) -> list[openvino.InferRequest]:
        """They take turns, so that one can read the outputs of the other without a copy."""
        return [self._compiled.create_infer_request() for _ in range(2)]

    def run(self, feeds: Feeds) -> Feeds:
        self._requests.reverse()
        outputs = self._requests[0].infer(feeds, share_inputs=True, share_outputs=True)
        return dict(zip(self._outputs, outputs.to_tuple(), strict=True))

    def bind(self, feeds: Feeds) -> Callable[[], object]:
        request = self._compiled.create_infer_request()
        _set_inputs(request, feeds)
        # The base class leaves out the Python that converts inputs and wraps outputs.
        return partial(super(openvino.InferRequest, request).infer, {}, True, False)  # type: ignore[misc]

    def queue(self, feeds: Feeds, length: int) -> Callable[[int], None]:
        """A call that runs a request many times, `length` of them in flight."""
        queue = openvino.AsyncInferQueue(self._compiled, length)
        for request in queue:
            _set_inputs(request, feeds)
        start = super(openvino.AsyncInferQueue, queue).start_async  # type: ignore[misc]

        def run_many(count: int) -> None:
            for _ in range(count):
                start({}, None)
            queue.wait_all()

        return run_many
