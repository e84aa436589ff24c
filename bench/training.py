"""Training against PyTorch, the saved models in ONNX Runtime, and the cost of a large table."""

import argparse
import gzip
import json
import re
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from harness.running import (
    HERE,
    PROGRAMS,
    TOLERANCE,
    Array,
    Command,
    Feeds,
    Runner,
    column,
    compared,
    difference,
    output_of,
    print_heading,
    print_row,
    take_turns,
)
from peers.ort_peer import make_session
from sparse_products import check_sparse_products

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
    theirs: Command = [sys.executable, HERE / "torch_training.py", network, folder]
    return [ours, theirs, *([[*theirs, "--channels-last"]] if network == "cnn" else [])]


def check_losses(networks: dict[str, list[Command]]) -> bool:
    print_heading("Network", "First loss", f"Loss {STEPS}", "PyTorch's", "Largest difference")
    gaps = []
    for network, commands in networks.items():
        ours, theirs = (
            np.array(json.loads(output_of([*command, "--threads=2", f"--runs={STEPS}"]))["losses"])
            for command in commands[:2]
        )
        gaps.append(np.abs(ours / theirs - 1).max())
        shown = (f"{loss:.4f}" for loss in (ours[0], ours[-1], theirs[-1]))
        print_row(network, *shown, f"{gaps[-1]:.3%}")
    return bool(max(gaps) <= 0.02)


def check_saved_cnn(scratch: Path) -> bool:
    model = scratch / "fashion.onnx"
    report = output_of([PROGRAMS / "train_fashion_mnist", "--save", model])
    ours = float(re.findall(r"([\d.]+)%", report)[-1])
    images, labels = fashion("t10k")
    session = make_session(model, threads=2, optimize=True)
    scores = [session.run(None, {"images": part})[0] for part in np.split(images, 100)]
    theirs = 100 * np.mean(np.concatenate(scores).argmax(1) == labels)
    print(f"\n{report}ONNX Runtime gets {theirs:.2f}% from the saved file.")
    return bool(ours >= 90 and abs(ours - theirs) < 0.025)


def check_saved_lstm(scratch: Path) -> bool:
    model = scratch / "lstm.onnx"
    output_of([PROGRAMS / "train_character_lstm", "--epochs=1", "--save", model])
    feeds = {name: values[0] for name, values in lstm_batches().items() if name != "labels"}
    expected = make_session(model, threads=1, optimize=True).run(None, feeds)
    gap = max(map(difference, Runner(PROGRAMS / "troupe", scratch).run(model, feeds), expected))
    print(f"On the saved LSTM, with its loop, the two differ by {gap:.1e}.")
    return gap <= TOLERANCE


def time_steps(networks: dict[str, list[Command]], turns: int) -> None:
    titles = ("Troupe ms", "PyTorch ms", "Ratio", "Peak MB", "Of which training")
    print_heading("Network", "Threads", *titles)
    for network, commands in networks.items():
        for threads in (1, 2):
            ours, *forms = take_turns([[*each, f"--threads={threads}"] for each in commands], turns)
            theirs = min(forms, key=lambda runs: statistics.median(column(runs)))
            memory = (
                f"{max(column(ours, key)):.0f} against {min(column(theirs, key)):.0f}"
                for key in ("peak_rss_mb", "growth_mb")
            )
            times = compared(column(ours), column(theirs))
            print_row(network, threads, times, *memory)


def time_tables(scratch: Path, turns: int) -> None:
    """Ids are uniform, which is the worst case for the caches."""
    random = np.random.default_rng(1)
    commands: list[Command] = []
    for rows in (10**7, 10**6):
        batches: Feeds = {
            "ids": random.integers(rows, size=(1000, 512, 8)),
            "clicks": random.integers(2, size=(1000, 512, 1)).astype(np.float32),
        }
        folder = written(scratch / str(rows), batches)
        commands.append([PROGRAMS / "training_steps", "embeddings", folder, f"--size={rows}"])
    print_heading("Threads", "Ten million rows, ms", "One million", "Ratio")
    for threads in (1, 2):
        large, small = take_turns([[*each, f"--threads={threads}"] for each in commands], turns)
        print_row(threads, compared(column(large), column(small)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5, help="how often each form is timed")
    parser.add_argument("--only", choices=["check", "time"], help="leave out the other half")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        networks = {network: contenders(scratch, network) for network in ("cnn", "lstm")}
        if arguments.only != "time":
            verdicts = [
                check_losses(networks),
                check_saved_cnn(scratch),
                check_saved_lstm(scratch),
                check_sparse_products(scratch),
            ]
            if not all(verdicts):
                print("error: Troupe and a peer disagree", file=sys.stderr)
                return 1
        if arguments.only != "check":
            time_steps(networks, arguments.turns)
            time_tables(scratch, arguments.turns)
    return 0


if __name__ == "__main__":
    sys.exit(main())
