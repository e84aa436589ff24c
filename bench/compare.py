"""Checks Troupe's results against ONNX Runtime's, then times the two in turn."""

import argparse
import sys
import tempfile
from pathlib import Path

import onnxruntime

from models import MODELS, Model
from peer import make_session
from running import (
    PROGRAMS,
    TOLERANCE,
    Runner,
    column,
    compared,
    difference,
    output_of,
    print_heading,
    take_turns,
)


def largest_difference(runner: Runner, model: Model, *flags: str) -> float:
    """Over every checked size and every output."""
    session = make_session(model.path(), threads=1, optimize=True)
    differences: list[float] = []
    for size in model.checked_sizes:
        feeds = model.feeds(*size)
        outputs = zip(
            runner.run(model.path(), feeds, *flags), session.run(None, feeds), strict=True
        )
        differences += [difference(actual, expected) for actual, expected in outputs]
    return max(differences)


def check(runner: Runner, models: list[Model]) -> bool:
    print_heading("Largest difference", "optimised", "--no-optimize")
    agree = True
    for model in models:
        optimised = largest_difference(runner, model)
        as_written = largest_difference(runner, model, "--no-optimize")
        print(f"| {model.name} | {optimised:.1e} | {as_written:.1e} |", flush=True)
        agree &= optimised <= TOLERANCE and as_written <= TOLERANCE
    return agree


def _python_megabytes() -> float:
    """What the peer's process holds before it imports ONNX Runtime."""
    script = "import numpy; print(open('/proc/self/status').read())"
    words = output_of([sys.executable, "-c", script]).split()
    return int(words[words.index("VmHWM:") + 1]) / 1024


def time_model(runner: Runner, model: Model, threads: int, turns: int) -> str:
    feeds = model.feeds(*model.timed_size)
    flags = [f"--threads={threads}", *([] if model.optimize else ["--no-optimize"])]
    commands = [
        timing(model.path(), feeds, *flags) for timing in (runner.timing, runner.peer_timing)
    ]
    ours, theirs = take_turns(commands, turns)
    python = _python_megabytes()
    their_memory = [peak - python for peak in column(theirs, "peak_rss_mb")]
    memory = compared(column(ours, "peak_rss_mb"), their_memory, ".0f")
    return f"| {model.name} | {threads} | {compared(column(ours), column(theirs))} | {memory} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--turns", type=int, default=5, help="how often each runtime is timed")
    parser.add_argument("--only", choices=["check", "time"], help="leave out the other half")
    parser.add_argument("--troupe", type=Path, default=PROGRAMS / "troupe")
    arguments = parser.parse_args()
    models = [MODELS[name] for name in arguments.models]
    for model in models:
        model.path()

    print(f"ONNX Runtime {onnxruntime.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(arguments.troupe, Path(folder))
        if arguments.only != "time" and not check(runner, models):
            print(f"error: a difference is over {TOLERANCE}", file=sys.stderr)
            return 1
        if arguments.only == "check":
            return 0
        print_heading(
            "Model", "Threads", "Troupe ms", "ORT ms", "Ratio", "Troupe MB", "ORT MB", "Ratio"
        )
        for model in models:
            for threads in arguments.threads:
                print(time_model(runner, model, threads, arguments.turns), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
