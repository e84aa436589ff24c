"""Checks training's losses against PyTorch's, and the saved models in ONNX Runtime."""

import json
import re
import sys
from pathlib import Path

import numpy as np

from harness.running import (
    PROGRAMS,
    TOLERANCE,
    Runner,
    difference,
    output_of,
    print_heading,
    print_row,
    run_parts,
)
from peers.ort_peer import make_session
from workloads.training_runs import STEPS, contenders, fashion, lstm_batches


def check_losses(scratch: Path) -> bool:
    print_heading("Network", "First loss", f"Loss {STEPS}", "PyTorch's", "Largest difference")
    gaps = []
    for network in ("cnn", "lstm"):
        commands = contenders(scratch, network)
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


PARTS = {"losses": check_losses, "saved-cnn": check_saved_cnn, "saved-lstm": check_saved_lstm}


def main() -> int:
    return run_parts(__doc__, list(PARTS), lambda name, folder: PARTS[name](folder))


if __name__ == "__main__":
    sys.exit(main())
