"""Checks Troupe's results against ONNX Runtime's, then times the two in turn."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from models import MODELS, Feeds, Model
from peer import make_session

HERE = Path(__file__).resolve().parent
TOLERANCE = 1e-4
SECONDS_PER_TURN = 1.0

Command = list[str | Path]


def _output_of(command: Command) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _input_flags(feeds: Feeds, folder: Path) -> Command:
    flags: Command = []
    for name, values in feeds.items():
        np.save(folder / f"{name}.npy", values)
        flags += ["--input", f"{name}={folder / name}.npy"]
    return flags


def largest_difference(troupe: Path, model: Model, flags: Command, folder: Path) -> float:
    """Over every checked size and output, as a fraction of that output's largest value."""
    session = make_session(model.path(), threads=1, optimize=True)
    differences = []
    for size in model.checked_sizes:
        feeds = model.feeds(*size)
        inputs = _input_flags(feeds, folder)
        _output_of([troupe, "run", model.path(), *inputs, *flags, "--output-dir", folder])
        for index, expected in enumerate(session.run(None, feeds)):
            actual = np.load(folder / f"output_{index}.npy")
            if actual.shape != expected.shape:
                return float("inf")
            differences.append(np.abs(actual - expected).max() / np.abs(expected).max())
    return float(np.max(differences))


def check(troupe: Path, models: list[Model], folder: Path) -> bool:
    print("| Largest difference | optimised | --no-optimize |\n|---|---|---|")
    agree = True
    for model in models:
        optimised = largest_difference(troupe, model, [], folder)
        as_written = largest_difference(troupe, model, ["--no-optimize"], folder)
        print(f"| {model.name} | {optimised:.1e} | {as_written:.1e} |", flush=True)
        agree &= optimised <= TOLERANCE and as_written <= TOLERANCE
    return agree


def _python_megabytes() -> float:
    """What the peer's process holds before it imports ONNX Runtime."""
    script = "import numpy; print(open('/proc/self/status').read())"
    words = _output_of([sys.executable, "-c", script]).split()
    return int(words[words.index("VmHWM:") + 1]) / 1024


def time_model(troupe: Path, model: Model, threads: int, turns: int, folder: Path) -> str:
    """A table row. Each ratio is the median over turns that ran next to each other."""
    arguments: Command = [model.path(), "--threads", str(threads)]
    arguments += _input_flags(model.feeds(*model.timed_size), folder)
    arguments += [] if model.optimize else ["--no-optimize"]

    def measure(command: Command, runs: int) -> dict[str, float]:
        figures: dict[str, float] = json.loads(_output_of([*command, *arguments, f"--runs={runs}"]))
        return figures

    ours: Command = [troupe, "bench", "--json"]
    theirs: Command = [sys.executable, HERE / "peer.py"]
    runs = max(10, round(1000 * SECONDS_PER_TURN / measure(ours, 3)["p50_ms"]))
    pairs = [(measure(ours, runs), measure(theirs, runs)) for _ in range(turns)]

    def columns(key: str, baseline: float, digits: str) -> str:
        our_figures = [mine[key] for mine, _ in pairs]
        their_figures = [peer[key] - baseline for _, peer in pairs]
        ratio = statistics.median(a / b for a, b in zip(our_figures, their_figures, strict=True))
        medians = (statistics.median(our_figures), statistics.median(their_figures))
        return f"{medians[0]:{digits}} | {medians[1]:{digits}} | {ratio:.2f}"

    times = columns("p50_ms", 0, ".3g")
    memory = columns("peak_rss_mb", _python_megabytes(), ".0f")
    return f"| {model.name} | {threads} | {times} | {memory} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--turns", type=int, default=5, help="how often each runtime is timed")
    parser.add_argument("--only", choices=["check", "time"], help="leave out the other half")
    parser.add_argument("--troupe", type=Path, default=HERE.parent / "build" / "bin" / "troupe")
    arguments = parser.parse_args()
    models = [MODELS[name] for name in arguments.models]
    for model in models:
        model.path()

    print(f"ONNX Runtime {onnxruntime.__version__}\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if arguments.only != "time" and not check(arguments.troupe, models, folder):
            print(f"error: a difference is over {TOLERANCE}", file=sys.stderr)
            return 1
        if arguments.only == "check":
            return 0
        print("\n| Model | Threads | Troupe ms | ORT ms | Ratio | Troupe MB | ORT MB | Ratio |")
        print("|---" * 8 + "|")
        for model in models:
            for threads in arguments.threads:
                row = time_model(arguments.troupe, model, threads, arguments.turns, folder)
                print(row, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
