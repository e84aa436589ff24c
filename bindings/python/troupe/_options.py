"""Keyword options. Each means what its namesake in the C++ headers does, with times in seconds."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from numpy.typing import NDArray

Path = str | PathLike[str]
Overload = Literal["block", "refuse", "drop_oldest", "keep_latest"]


class CpuDeviceOptions(TypedDict, total=False):
    threads: int
    cpus: Sequence[int]
    memory_limit: int


class RuntimeOptions(CpuDeviceOptions, total=False):
    synchronous: bool
    queue_limit: int
    cpu_devices: Sequence[CpuDeviceOptions]
    tls: Path
    insecure: bool
    patience: float


class Pin(TypedDict, total=False):
    node: str
    worker: str
    device: str


class CompileOptions(TypedDict, total=False):
    device: str
    precision: Literal["f32", "tf32", "bf16", "f16"]
    weights: Literal["as_stored", "f16", "int8", "int4"]
    optimize: bool
    loop_window: int
    outputs_stay_on_device: bool
    #: 32 by default.
    max_blocking: int
    workers: Sequence[str]
    replicate: bool
    pins: Sequence[Pin]
    spread: Sequence[str]
    replay_effects: bool
    samples: Mapping[str, Any]
    sample_timeout: float
    use_all_workers: bool
    rebalance: bool
    restore_residents: bool


class FileOptions(TypedDict, total=False):
    params: Path
    map_weights: bool
    external_data: Path


class LoadOptions(CompileOptions, FileOptions, total=False):
    pass


class WorkerOptions(TypedDict, total=False):
    weight_limit: int
    cache_limit: int
    max_connections: int


class PipelineOptions(TypedDict, total=False):
    result_capacity: int
    result_overload: Overload
    result_concurrency: int
    max_streams: int
    max_requests: int
    sources: Sequence[str]


class StreamOptions(TypedDict, total=False):
    priority: int
    idle_timeout: float
    ends_on_failure: bool


class TrainOptions(CompileOptions, total=False):
    loss: str
    trains: Callable[[str], object]
    trains_node: Callable[[str], object]
    seed: int
    dropout: bool
    clip_gradient: float
    lazy_update: bool
    batch_axes: dict[str, int | None]


class GeneratorOptions(CompileOptions, total=False):
    context_length: int
    prompt_piece: int
    max_running: int
    memory_limit: int
    prefix_cache_limit: int


class GenerateOptions(TypedDict, total=False):
    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    #: Gets the tokens so far and the logits. It changes those in place, or returns new ones.
    logits_processor: Callable[[NDArray[Any], NDArray[Any]], NDArray[Any] | None]
    seed: int
    stop: str | Sequence[str]
    ignore_end_tokens: bool
    log_probabilities: int
    scope: str
    deadline: float
    add_generation_prompt: bool
    #: For the chat template, such as "tools".
    variables: Mapping[str, Any]
