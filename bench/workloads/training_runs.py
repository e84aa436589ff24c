"""The batches of the networks that are trained, and the commands that train on them."""

import gzip
from pathlib import Path

import numpy as np

from harness.running import PROGRAMS, Array, Command, Feeds, output_of, script

FASHION = Path("/usr/share/datasets/fashion-mnist")
TEXT = Path("/usr/share/common-licenses/GPL-3")
STEPS = 100
ALPHABET = 96


def fashion(part: str) -> tuple[Array, Array]:
    def read(name: str, header: int) -> Array:
        content = gzip.decompress((FASHION / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28).astype(np.float32) / 255
    return images, read("labels-idx1", 8).astype(np.int64)


def cnn_batches() -> Feeds:
    images, labels = fashion("train")
    return {
        "images": images[: STEPS * 64].reshape(STEPS, 64, 1, 28, 28),
        "labels": labels[: STEPS * 64].reshape(STEPS, 64),
    }


def lstm_batches() -> Feeds:
    text = (np.frombuffer(TEXT.read_bytes(), np.uint8).astype(np.int64) - 31).clip(0, ALPHABET - 1)
    starts = np.random.default_rng(1).integers(len(text) - 65, size=(STEPS, 1, 16))
    positions = starts + np.arange(64)[:, None]
    state = np.zeros((STEPS, 16, 128), np.float32)
    return {"characters": text[positions], "labels": text[positions + 1], "h": state, "c": state}


def written(folder: Path, batches: Feeds) -> Path:
    folder.mkdir()
    for name, values in batches.items():
        np.save(folder / f"{name}.npy", values)
    return folder


def contenders(scratch: Path, network: str) -> list[Command]:
    """Troupe, and then each form of PyTorch. They start from the same weights."""
    folder = written(scratch / network, cnn_batches() if network == "cnn" else lstm_batches())
    ours: Command = [PROGRAMS / "training_steps", network, folder, f"--size={ALPHABET}"]
    output_of([*ours, "--write-weights", "--runs=1"])
    theirs: Command = [*script("bench/peers/torch_training.py"), network, folder]
    return [ours, theirs, *([[*theirs, "--channels-last"]] if network == "cnn" else [])]
