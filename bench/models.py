"""The models that the benchmarks use: fetched, exported or built once, and then cached."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import synthetic
from running import Array, Feeds

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "troupe" / "bench"


def cached(name: str, write: Callable[[Path], None]) -> Path:
    """A file that is made on first use."""
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        write(partial)
        partial.rename(path)
    return path


@dataclass(frozen=True)
class Model:
    """A model, and inputs of any size for it. A size is (batch, length or image side)."""

    name: str
    write: Callable[[Path], None]
    feeds: Callable[[int, int], Feeds]
    timed_size: tuple[int, int]
    checked_sizes: tuple[tuple[int, int], ...]
    optimize: bool = True

    def path(self) -> Path:
        return cached(f"{self.name}.onnx", self.write)


def normal(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _tokens(batch: int, length: int) -> Feeds:
    """Random words. Each sentence after the first is a little shorter, and padded."""
    generator = np.random.default_rng(0)
    lengths = np.maximum(length - 3 * np.arange(batch), 1)
    return {
        "input_ids": generator.integers(1000, 30000, (batch, length)),
        "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
    }


def _typed_tokens(batch: int, length: int) -> Feeds:
    return _tokens(batch, length) | {"token_type_ids": np.zeros((batch, length), np.int64)}


def _images(batch: int, side: int) -> Feeds:
    return {"images": normal(batch, 3, side, side)}


def _vector(_batch: int, length: int) -> Feeds:
    return {"x0": normal(length)}


def counted(_batch: int, iterations: int) -> Feeds:
    return {"count": np.array(iterations), "x": normal(16)}


def _sequences(batch: int, steps: int) -> Feeds:
    return {"x": normal(steps, batch, synthetic.LSTM_WIDTH)}


def _sequences_and_states(batch: int, steps: int) -> Feeds:
    state = normal(batch, synthetic.LSTM_WIDTH)
    return _sequences(batch, steps) | {"h": state, "c": state}


def _fetch_minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def _exporter(name: str) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        import exports  # PyTorch takes seconds to import, so only when a model is missing.

        getattr(exports, name)(path)

    return write


_TEXT_SIZES = ((1, 1), (1, 7), (1, 128), (3, 33), (5, 200))
_IMAGE_SIZES = ((1, 224), (2, 160), (5, 97))
_LSTM_SIZE = (1, synthetic.LSTM_STEPS)

MODELS = {
    model.name: model
    for model in (
        Model("minilm", _fetch_minilm, _typed_tokens, (1, 128), _TEXT_SIZES),
        Model("distilbert", _exporter("distilbert"), _tokens, (1, 128), _TEXT_SIZES),
        Model("resnet50", _exporter("resnet50"), _images, (1, 224), _IMAGE_SIZES),
        Model("mobilenetv2", _exporter("mobilenetv2"), _images, (1, 224), _IMAGE_SIZES),
        Model("chain", synthetic.chain, _vector, (1, 16), ((1, 16),), optimize=False),
        Model("one-op-loop", synthetic.one_op_loop, counted, (1, 10000), ((1, 0), (1, 1000))),
        Model("lstm-loop", synthetic.lstm_loop, _sequences_and_states, _LSTM_SIZE, (_LSTM_SIZE,)),
        Model("recurrent", synthetic.recurrent_layers, _sequences, _LSTM_SIZE, ((1, 1), (5, 40))),
    )
}

SEEDED_RESNET = Model(
    "seeded-resnet50", _exporter("seeded_resnet50"), _images, (1, 224), _IMAGE_SIZES
)
SEEDED_BERT = Model(
    "seeded-bert-base", _exporter("seeded_bert_base"), _tokens, (1, 128), _TEXT_SIZES
)
