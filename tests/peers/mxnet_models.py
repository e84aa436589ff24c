"""MXNet's checkpoints in Troupe, and their conversions in ONNX Runtime, against MXNet 1.9.1."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from harness.running import (
    MXNET_PYTHON,
    PROGRAMS,
    TOLERANCE,
    Array,
    Runner,
    difference,
    output_of,
    script,
)
from peers.ort_peer import make_session

WRITE_CASES = script("tests/peers/mxnet_cases.py", MXNET_PYTHON)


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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--checkpoints", type=Path, help="a folder of those in bench/peers/mxnet_peer.py"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        real = [f"--checkpoints={arguments.checkpoints}"] if arguments.checkpoints else []
        # MXNet's fusion changes the results of plate_small, so it is off here.
        output_of(["env", "MXNET_SUBGRAPH_BACKEND=NONE", *WRITE_CASES, folder, *real])
        output_of(["env", "MXNET_MKLDNN_ENABLED=0", *WRITE_CASES, folder])
        if not check(sorted(Path(folder).iterdir())):
            print("error: Troupe and a peer disagree", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
