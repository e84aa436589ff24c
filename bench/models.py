"""The models that the benchmarks use: fetched, exported or built once, and then cached."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

Feeds = dict[str, NDArray[np.generic]]

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "troupe" / "bench"
CHAIN_LENGTH = 1000


@dataclass(frozen=True)
class Model:
    """A model, and inputs of any size for it. A size is (batch, sequence length or image side)."""

    name: str
    write: Callable[[Path], None]
    feeds: Callable[[int, int], Feeds]
    timed_size: tuple[int, int]
    checked_sizes: tuple[tuple[int, int], ...]
    optimize: bool = True

    def path(self) -> Path:
        """The ONNX file, which is made on first use."""
        path = CACHE / f"{self.name}.onnx"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial")
            self.write(partial)
            partial.rename(path)
        return path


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
    return {"images": np.random.default_rng(0).standard_normal((batch, 3, side, side), np.float32)}


def _vector(_batch: int, length: int) -> Feeds:
    return {"x0": np.random.default_rng(0).standard_normal(length, np.float32)}


def _fetch_minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def _exporter(name: str) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        import exports  # PyTorch takes seconds to import, so only when a model is missing.

        getattr(exports, name)(path)

    return write


def _write_chain(path: Path) -> None:
    """Cheap operators in a row, so that the time is the executor's own."""
    helper = onnx.helper
    steps = [("Add", ["one"]), ("Relu", []), ("Mul", ["half"]), ("Neg", [])]
    nodes = []
    for index in range(CHAIN_LENGTH):
        op, constants = steps[index % len(steps)]
        nodes.append(helper.make_node(op, [f"x{index}", *constants], [f"x{index + 1}"]))
    graph = helper.make_graph(
        nodes,
        "chain",
        [helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, [16])],
        [helper.make_tensor_value_info(f"x{CHAIN_LENGTH}", onnx.TensorProto.FLOAT, [16])],
        [
            onnx.numpy_helper.from_array(np.full(16, value, np.float32), name)
            for name, value in (("one", 1), ("half", 0.5))
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.write_bytes(model.SerializeToString())


_TEXT_SIZES = ((1, 1), (1, 7), (1, 128), (3, 33), (5, 200))
_IMAGE_SIZES = ((1, 224), (2, 160), (5, 97))

MODELS = {
    model.name: model
    for model in (
        Model("minilm", _fetch_minilm, _typed_tokens, (1, 128), _TEXT_SIZES),
        Model("distilbert", _exporter("distilbert"), _tokens, (1, 128), _TEXT_SIZES),
        Model("resnet50", _exporter("resnet50"), _images, (1, 224), _IMAGE_SIZES),
        Model("mobilenetv2", _exporter("mobilenetv2"), _images, (1, 224), _IMAGE_SIZES),
        Model("chain", _write_chain, _vector, (1, 16), ((1, 16),), optimize=False),
    )
}
