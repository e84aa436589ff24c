"""MXNet's checkpoints in Troupe, and their conversions in ONNX Runtime, against MXNet 1.9.1."""

import argparse
import subprocess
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

PEER: Command = [HERE.parent / ".deps/mxnet/bin/python", HERE / "mxnet_peer.py"]


def largest_gap(actual: list[Array], case: Path) -> float:
    expected = list(np.load(case / "expected.npz").values())
    return max(map(difference, actual, expected)) if len(actual) == len(expected) else np.inf


def check_case(case: Path) -> list[str]:
    """Says what is wrong."""
    symbol, converted = case / "model-symbol.json", case / "model.onnx"
    feeds = dict(np.load(case / "inputs.npz"))
    runner = Runner(PROGRAMS / "troupe", case)
    try:
        gaps = {
            "Troupe": largest_gap(runner.run(symbol, feeds), case),
            "not optimised": largest_gap(runner.run(symbol, feeds, "--no-optimize"), case),
        }
        if "sparse" not in case.name:
            output_of([PROGRAMS / "troupe", "convert", symbol, converted])
            session = make_session(converted, threads=1, optimize=True)
            wanted = {
                each.name: feeds[each.name].astype(np.float32) for each in session.get_inputs()
            }
            gaps["ONNX Runtime"] = largest_gap(session.run(None, wanted), case)
    except subprocess.CalledProcessError:
        return ["Troupe failed"]
    except Exception as error:  # ONNX Runtime's errors share no other base.
        return [f"ONNX Runtime failed: {error}"]
    return [f"{who} is {gap:.1e} away" for who, gap in gaps.items() if gap > TOLERANCE]


def check(cases: list[Path]) -> bool:
    faults = {case.name: fault for case in cases if (fault := check_case(case))}
    for name, fault in faults.items():
        print(f"{name}: {'; '.join(fault)}")
    print(f"{len(cases) - len(faults)} of {len(cases)} cases match MXNet.")
    return not faults


def time_checkpoints(cases: list[Path], turns: int) -> None:
    print_heading("Checkpoint", "Threads", "Troupe ms", "MXNet ms", "Ratio")
    for case in cases:
        for threads in (1, 2):
            ours: Command = [PROGRAMS / "troupe", "bench", "--json", case / "model-symbol.json"]
            ours += ["--input", case / "inputs.npz", f"--threads={threads}"]
            theirs: Command = ["env", f"OMP_NUM_THREADS={threads}", *PEER, case]
            # The peer goes first, so that it decides how many runs there are.
            second, first = take_turns([theirs, ours], turns, seconds=0.5)
            figures = compared(column(first), column(second))
            print_row(case.name.removeprefix("real-"), threads, figures)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoints", type=Path, help="a folder of those in mxnet_peer.py")
    parser.add_argument("--turns", type=int, default=3, help="how often each is timed")
    parser.add_argument("--only", choices=["check", "time"], help="leave out the other half")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        real = [f"--checkpoints={arguments.checkpoints}"] if arguments.checkpoints else []
        # MXNet's fusion changes the results of plate_small, so it is on only for the timing.
        output_of(["env", "MXNET_SUBGRAPH_BACKEND=NONE", *PEER, folder, *real])
        output_of(["env", "MXNET_MKLDNN_ENABLED=0", *PEER, folder])
        if arguments.only != "time" and not check(sorted(Path(folder).iterdir())):
            print("error: Troupe and a peer disagree", file=sys.stderr)
            return 1
        if arguments.only != "check":
            time_checkpoints(sorted(Path(folder).glob("real-*")), arguments.turns)
    return 0


if __name__ == "__main__":
    sys.exit(main())
