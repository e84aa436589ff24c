"""What scenarios.py asks of a peer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from harness.running import Feeds


@dataclass(frozen=True)
class Settings:
    """`threads` is for one request, and `streams` of those may run at once."""

    threads: int
    streams: int
    precision: str
    optimize: bool
    # Each stream is a process, so that no caller waits for Python's lock.
    processes: bool
    # Other models or processes want the same cores.
    shares_cores: bool
    # ONNX Runtime's: the models have one pool of threads between them.
    one_pool: bool
    # OpenVINO's: compile for the shapes of the sample alone.
    static: bool
    # OpenVINO's: its THROUGHPUT hint divides the threads, and the requests wait in its queue.
    queue: bool


class Engine(Protocol):
    """A model that a peer has loaded."""

    def run(self, feeds: Feeds) -> Feeds:
        """The outputs by name. They stay valid during the next run, but not after it."""

    def bind(self, feeds: Feeds) -> Callable[[], object]:
        """The cheapest call that repeats a request. Each one may be on a thread of its own."""
