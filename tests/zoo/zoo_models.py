"""The models that zoo.py checks, and their inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from harness.running import Array, Feeds
from peers.ort_peer import make_session
from peers.ort_quantizer import quantize
from workloads.catalog import MODELS, cached, download, normal

# Makes the file, given inputs that it has to accept.
Writer = Callable[[list[Feeds], Path], None]

_CUT = "cut"

ARCHITECTURES = (
    "torchvision/convnext_tiny",
    "torchvision/densenet121",
    "torchvision/efficientnet_b0",
    "torchvision/regnet_y_400mf",
    "torchvision/shufflenet_v2_x0_5",
    "torchvision/squeezenet1_1",
    "torchvision/swin_t",
    "timm/mixer_s32_224",
    "timm/mobilevit_xxs",
    "timm/poolformer_s12",
)


@dataclass(frozen=True)
class Entry:
    name: str
    write: Writer
    samples: list[Feeds]
    int8: bool = False
    first_half: "Entry | None" = None

    def path(self) -> Path:
        return cached(f"zoo-{self.name}.onnx", partial(self.write, self.samples))

    def feeds(self) -> list[Feeds]:
        """The samples. A second half also gets ONNX Runtime's result for the first."""
        if self.first_half is None:
            return self.samples
        session = make_session(self.first_half.path(), threads=1, optimize=True)
        return [feeds | {_CUT: session.run(None, feeds)[0]} for feeds in self.samples]


def _ids(batch: int, length: int, limit: int) -> Array:
    return np.random.default_rng(0).integers(1, limit, (batch, length))


def _exported(function: str, *arguments: str, **options: bool) -> Writer:
    def write(samples: list[Feeds], path: Path) -> None:
        import zoo_exports  # PyTorch takes seconds to import, so only when a model is missing.

        getattr(zoo_exports, function)(*arguments, samples, path, **options)

    return write


def _published(repository: str, file: str) -> Writer:
    def write(_samples: list[Feeds], path: Path) -> None:
        download(repository, file, path)

    return write


def _write_half(whole: Entry, cut: str, first: bool, _samples: list[Feeds], path: Path) -> None:
    """The one `cut` operator gives the first half its output. The second takes that as an input."""
    model = onnx.load(whole.path())
    graph = model.graph
    (node,) = (node for node in graph.node if node.op_type == cut)
    value = onnx.helper.make_tensor_value_info(_CUT, onnx.TensorProto.FLOAT, None)
    if first:
        graph.node.append(onnx.helper.make_node("Identity", node.output, [_CUT]))
        graph.output[0].CopyFrom(value)
        _prune(graph)
    else:
        node.CopyFrom(onnx.helper.make_node("Identity", [_CUT], node.output))
        graph.input.append(value)
    path.write_bytes(model.SerializeToString())


def _prune(graph: onnx.GraphProto) -> None:
    needed = {output.name for output in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if needed.isdisjoint(node.output):
            del graph.node[index]
        else:
            needed.update(node.input)


_IMAGES: list[Feeds] = [{"images": normal(batch, 3, 224, 224)} for batch in (2, 1)]


def _transformers() -> Iterator[Entry]:
    def part(name: str, repository: str, kind: str, samples: list[Feeds]) -> Entry:
        return Entry(name, _exported("pretrained", repository, kind), samples)

    def decoding(width: int, *sizes: tuple[int, int, int]) -> list[Feeds]:
        return [
            {"input_ids": _ids(batch, length, 30000), "encoded": normal(batch, source, width)}
            for batch, length, source in sizes
        ]

    yield part("vit-base", "google/vit-base-patch16-224", "classifier", _IMAGES)
    scenes: list[Feeds] = [{"images": normal(2, 3, 256, 320)}, {"images": normal(1, 3, 417, 353)}]
    yield part("detr-resnet50", "facebook/detr-resnet-50", "detector", scenes)
    whisper, t5 = "openai/whisper-tiny", "google-t5/t5-small"
    spectra: list[Feeds] = [{"features": normal(batch, 80, 3000)} for batch in (2, 1)]
    yield part("whisper-encoder", whisper, "encoder", spectra)
    yield part("whisper-decoder", whisper, "decoder", decoding(384, (2, 7, 1500), (1, 20, 1500)))
    texts = [MODELS["distilbert"].feeds(*size) for size in ((3, 33), (1, 128))]
    yield part("t5-encoder", t5, "encoder", texts)
    yield part("t5-decoder", t5, "decoder", decoding(512, (2, 7, 33), (1, 20, 128)))


KOKORO_REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
_MANNER: Feeds = {"style": np.multiply(normal(1, 256), 0.1), "speed": np.ones(1, np.float32)}
KOKORO = Entry(
    "kokoro",
    _published(KOKORO_REPOSITORY, "onnx/model.onnx"),
    [{"input_ids": np.pad(_ids(1, n, 150), ((0, 0), (1, 1)))} | _MANNER for n in (5, 20)],
)


def _voices() -> Iterator[Entry]:
    piper = MODELS["piper"]
    phonemes = [piper.feeds(*size) for size in piper.checked_sizes]
    yield Entry("piper", lambda _samples, path: piper.write(path), phonemes)
    # Kokoro takes the phase of a spectrum that is in places zero but for rounding, so its halves
    # on each side of that are judged. voices.py compares the whole.
    source = Entry("kokoro-to-stft", partial(_write_half, KOKORO, "STFT", True), KOKORO.samples)
    yield source
    vocoder = partial(_write_half, KOKORO, "STFT", False)
    yield Entry("kokoro-from-stft", vocoder, KOKORO.samples, first_half=source)


def _architectures() -> Iterator[Entry]:
    for name, dynamo in product(ARCHITECTURES, (False, True)):
        title = f"{name.partition('/')[2]}-{'dynamo' if dynamo else 'torchscript'}"
        yield Entry(title, _exported("architecture", name, dynamo=dynamo), _IMAGES)


def _write_static(form: str, option: str, samples: list[Feeds], path: Path) -> None:
    source = Entry("resnet18", _exported("resnet18"), samples).path()
    options = {option: True} if option else {}
    quantize(source, path, samples, quant_format=quantization.QuantFormat[form], **options)


def _quantised() -> Iterator[Entry]:
    minilm = _published("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    texts = [MODELS["minilm"].feeds(*size) for size in ((3, 33), (1, 128))]
    yield Entry("minilm-int8", minilm, texts, int8=True)
    for form, option in product(("QDQ", "QOperator"), ("", "reduce_range", "per_channel")):
        name = f"resnet18-{form.lower()}-{option}".rstrip("-")
        yield Entry(name, partial(_write_static, form, option), _IMAGES, int8=True)


ZOO = {
    entry.name: entry
    for family in (_transformers, _voices, _architectures, _quantised)
    for entry in family()
}
