"""Troupe runs and trains tensor graphs, such as ONNX models, as actors.

    model = troupe.load("encoder.onnx")
    outputs = model.run({"input_ids": ids})

`troupe.onnxruntime` has ONNX Runtime's API over the same runtime.
"""

from troupe import _core, losses, ops, stages
from troupe._core import (
    Encoding,
    Generated,
    Metadata,
    Node,
    PathCounters,
    Port,
    RuntimeCounters,
    StageCounters,
    Tensor,
    Tokenizer,
    Type,
    WorkerCounters,
)
from troupe._custom import load_plugin, register_operator
from troupe._errors import (
    CancelledError,
    CustomFailedError,
    DeadlineExceededError,
    DeviceLostError,
    DroppedError,
    Error,
    FileError,
    InternalError,
    InvalidArgumentError,
    InvalidModelError,
    NoDeviceError,
    NotFiniteError,
    NoWorkerError,
    OutOfMemoryError,
    OverloadedError,
    ShutDownError,
    StateLostError,
    UnsupportedError,
    WorkerLostError,
)
from troupe._generator import Conversation, Generator, Reply
from troupe._graph import Graph
from troupe._model import Model, Stream
from troupe._pipeline import Delivery, Pipeline, PipelineStream
from troupe._requests import Request
from troupe._runtime import Runtime, Worker, default_runtime, load, make_certificates
from troupe._symbol import Symbol
from troupe._training import AdaGrad, Adam, AdamW, Sgd, Trainer

__version__: str = _core.version

__all__ = [
    "AdaGrad",
    "Adam",
    "AdamW",
    "CancelledError",
    "Conversation",
    "CustomFailedError",
    "DeadlineExceededError",
    "Delivery",
    "DeviceLostError",
    "DroppedError",
    "Encoding",
    "Error",
    "FileError",
    "Generated",
    "Generator",
    "Graph",
    "InternalError",
    "InvalidArgumentError",
    "InvalidModelError",
    "Metadata",
    "Model",
    "NoDeviceError",
    "NoWorkerError",
    "Node",
    "NotFiniteError",
    "OutOfMemoryError",
    "OverloadedError",
    "PathCounters",
    "Pipeline",
    "PipelineStream",
    "Port",
    "Reply",
    "Request",
    "Runtime",
    "RuntimeCounters",
    "Sgd",
    "ShutDownError",
    "StageCounters",
    "StateLostError",
    "Stream",
    "Symbol",
    "Tensor",
    "Tokenizer",
    "Trainer",
    "Type",
    "UnsupportedError",
    "Worker",
    "WorkerCounters",
    "WorkerLostError",
    "default_runtime",
    "load",
    "load_plugin",
    "losses",
    "make_certificates",
    "ops",
    "register_operator",
    "stages",
]

# Tracebacks, reprs and pickles then show each name where users find it.
for _name in __all__:
    if isinstance(_each := globals()[_name], type) and _each.__module__ != _core.__name__:
        _each.__module__ = __name__
