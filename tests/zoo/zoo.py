"""Checks that well-known models give the same results in Troupe as in ONNX Runtime."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import onnxruntime

from harness.agreement import Verdict, judge_or_appeal, judge_outputs
from harness.running import (
    PROGRAMS,
    Array,
    Runner,
    column,
    compared,
    print_heading,
    print_row,
    take_turns,
)
from peers.ort_peer import make_session
from voices import compare_speech
from zoo_models import ZOO, Entry

TURNS = 3


def _in_float64(entry: Entry) -> list[Array]:
    from peers import float64_reference  # It needs PyTorch, which takes seconds to import.

    return float64_reference.run(entry.path(), entry.feeds())


def judge(runner: Runner, entry: Entry) -> Verdict:
    """Over every sample and every output."""
    path, samples = entry.path(), entry.feeds()
    try:
        ours = [output for feeds in samples for output in runner.run(path, feeds)]
    except subprocess.CalledProcessError as error:
        return Verdict(False, f"troupe exited with {error.returncode}")
    session = make_session(path, threads=1, optimize=True)
    theirs = [output for feeds in samples for output in session.run(None, feeds)]
    if entry.int8:
        return judge_outputs(ours, theirs, approximate=True)
    return judge_or_appeal(ours, theirs, partial(_in_float64, entry))


def times(runner: Runner, entry: Entry) -> str:
    commands = [
        timing(entry.path(), entry.feeds()[-1], "--threads=1")
        for timing in (runner.timing, runner.peer_timing)
    ]
    ours, theirs = take_turns(commands, TURNS)
    return compared(column(ours), column(theirs))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Models: {', '.join(ZOO)}")
    parser.add_argument("names", nargs="*", metavar="NAME", help="a model's name, or part of it")
    parser.add_argument("--time", action="store_true", help="also time those that match")
    parser.add_argument(
        "--voices", type=Path, nargs="+", metavar="FILE", help="also have Kokoro speak in these"
    )
    parser.add_argument("--troupe", type=Path, default=PROGRAMS / "troupe")
    arguments = parser.parse_args()
    for part in arguments.names:
        if not any(part in name for name in ZOO):
            parser.error(f"no model's name contains {part!r}; there are {', '.join(ZOO)}")
    entries = [ZOO[name] for name in ZOO if any(part in name for part in arguments.names or [""])]
    for entry in entries:
        entry.path()

    print(f"ONNX Runtime {onnxruntime.__version__}")
    timed = ["Troupe ms", "ORT ms", "Ratio"] if arguments.time else []
    print_heading("Model", "Difference", "Match", *timed)
    mismatches = []
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(arguments.troupe, Path(folder))
        for entry in entries:
            verdict = judge(runner, entry)
            cells = [entry.name, verdict.figures, "yes" if verdict.matches else "no"]
            if not verdict.matches:
                mismatches.append(entry.name)
            elif arguments.time:
                cells.append(times(runner, entry))
            print_row(*cells)
        if arguments.voices:
            compare_speech(runner, arguments.voices)
    if mismatches:
        print(f"error: no match for {', '.join(mismatches)}", file=sys.stderr)
    return 1 if mismatches else 0


if __name__ == "__main__":
    sys.exit(main())
