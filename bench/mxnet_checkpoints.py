"""Times MXNet's checkpoints in Troupe against MXNet 1.9.1."""

import argparse
import sys
import tempfile
from pathlib import Path

from harness.running import (
    MXNET_PYTHON,
    PROGRAMS,
    Command,
    column,
    compared,
    output_of,
    print_heading,
    print_row,
    script,
    take_turns,
)

PEER = script("bench/peers/mxnet_peer.py", MXNET_PYTHON)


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
    add = parser.add_argument
    add("--checkpoints", type=Path, required=True, help="a folder of those in peers/mxnet_peer.py")
    add("--turns", type=int, default=3, help="how often each is timed")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        output_of([*PEER, folder, f"--checkpoints={arguments.checkpoints}"])
        time_checkpoints(sorted(Path(folder).iterdir()), arguments.turns)
    return 0


if __name__ == "__main__":
    sys.exit(main())
