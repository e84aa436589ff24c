"""Runs a float32 model in float64 with ONNX's reference evaluator, to judge rounding errors by."""

from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from harness.running import Array, Feeds

Operand = Any  # The evaluator passes arrays, numbers, lists, strings and None alike.


class LSTM(OpRun):
    """With the usual activations and full-length sequences. ONNX's own runs only forwards."""

    op_domain = ""

    def _run(self, *inputs: Operand, **attributes: Operand) -> tuple[Array, ...]:
        x, weights, recurrence, biases, lengths, hidden, cell = inputs
        if lengths is not None or attributes["direction"] == "reverse":
            raise NotImplementedError("an LSTM with sequence_lens, or only in reverse")
        y = np.empty((len(x), *hidden.shape))
        hidden, cell = hidden.copy(), cell.copy()
        for way in range(len(weights)):
            bias = biases[way].reshape(2, -1).sum(axis=0)
            for step in range(len(x))[:: -1 if way else 1]:
                gates = x[step] @ weights[way].T + hidden[way] @ recurrence[way].T + bias
                *switches, candidate = np.split(gates, 4, axis=-1)
                admit, emit, keep = ((1 + np.tanh(gate / 2)) / 2 for gate in switches)
                cell[way] = keep * cell[way] + admit * np.tanh(candidate)
                y[step, way] = hidden[way] = emit * np.tanh(cell[way])
        return y, hidden, cell


class ConvTranspose(OpRun):
    """Along one axis, with equal padding. ONNX's own would take hours over a second of sound."""

    op_domain = ""

    def _run(self, *inputs: Operand, **attributes: Operand) -> tuple[Array, ...]:
        before, after = attributes["pads"]
        if before != after:
            raise NotImplementedError("a ConvTranspose with unequal padding")
        y = torch.nn.functional.conv_transpose1d(
            *map(torch.tensor, inputs),
            stride=attributes["strides"],
            padding=before,
            output_padding=attributes["output_padding"] or 0,
            groups=attributes["group"],
            dilation=attributes["dilations"],
        )
        return (y.numpy(),)


class STFT(OpRun):
    """Of a real signal, with a window. ONNX's own refuses the signal as PyTorch exports it."""

    op_domain = ""

    def _run(self, *inputs: Operand, **attributes: Operand) -> tuple[Array, ...]:
        signal, step, window, *_ = inputs
        frames = np.lib.stride_tricks.sliding_window_view(signal, len(window), axis=1)
        transform = np.fft.rfft if attributes["onesided"] else np.fft.fft
        spectrum = transform(frames[:, :: step.item()] * window)
        return (np.stack([spectrum.real, spectrum.imag], axis=-1),)


class GatherElements(OpRun):
    """ONNX's own refuses a negative axis."""

    op_domain = ""

    def _run(self, *inputs: Operand, **attributes: Operand) -> tuple[Array, ...]:
        data, indices = inputs
        return (np.take_along_axis(data, indices, attributes["axis"]),)


def _widen_tensor(tensor: onnx.TensorProto) -> None:
    if tensor.data_type == onnx.TensorProto.FLOAT:
        values = onnx.numpy_helper.to_array(tensor).astype(np.float64)
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))


def _widen(graph: onnx.GraphProto) -> None:
    for tensor in graph.initializer:
        _widen_tensor(tensor)
    for node in graph.node:
        for attribute in node.attribute:
            _widen_tensor(attribute.t)
            _widen(attribute.g)
            if attribute.name in ("to", "dtype") and attribute.i == onnx.TensorProto.FLOAT:
                attribute.i = onnx.TensorProto.DOUBLE


def _widened(feeds: Feeds) -> Feeds:
    return {name: x.astype(np.float64) if x.dtype == np.float32 else x for name, x in feeds.items()}


def run(path: Path, samples: list[Feeds]) -> list[Array]:
    """The outputs for each sample, one after another."""
    model = onnx.load(path)
    _widen(model.graph)
    evaluator = ReferenceEvaluator(model, new_ops=[LSTM, ConvTranspose, STFT, GatherElements])
    results = (cast(list[Array], evaluator.run(None, _widened(feeds))) for feeds in samples)
    return [output for outputs in results for output in outputs]
