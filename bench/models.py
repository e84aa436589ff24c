"""Checks Troupe's outputs, and times it against the better of ONNX Runtime and OpenVINO."""

import argparse
import contextlib
import os
import sys
from importlib.metadata import version
from pathlib import Path

from harness.machine import HOLD_TO_AVX2, has_any, is_held_to_avx2, processor_name
from harness.running import PROGRAMS
from suite.rows import LONGEST_SENTENCE, ROWS, SERVED_TOGETHER, SUITE
from suite.sections import SECTIONS, Suite


def _parse_arguments() -> argparse.Namespace:
    listed = "\n".join(f"  {name:11} {section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"sections:\n{listed}\n\nrows:\n  {' '.join(ROWS)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    cores = len(os.sched_getaffinity(0))
    add = parser.add_argument
    add("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), metavar="SECTION")
    add("--rows", nargs="+", choices=ROWS, default=[row.name for row in SUITE], metavar="ROW")
    add("--threads", nargs="+", type=int, default=[1, 2][:cores], metavar="N")
    add("--turns", type=int, default=3, help="how often each runtime is timed")
    add("--seconds", type=float, default=0.5, help="the least time that a turn measures")
    add("--lengths", type=int, default=48, help="how many of the 512 lengths are shuffled")
    add("--isa", choices=["avx2"], help="hold each runtime to this, if it has a switch")
    add("--programs", type=Path, default=PROGRAMS, help="where they were built")
    arguments = parser.parse_args()
    if not all(1 <= count <= cores for count in arguments.threads):
        parser.error(f"--threads accepts 1 to {cores}, the cores that this process may use")
    if not 2 <= arguments.lengths <= LONGEST_SENTENCE:
        parser.error(f"--lengths accepts 2 to {LONGEST_SENTENCE}")
    if arguments.turns < 1 or arguments.seconds <= 0:
        parser.error("--turns and --seconds must be positive")
    if not (arguments.programs / "troupe").is_file():
        parser.error(f"there is no troupe command in {arguments.programs}")
    return arguments


def _introduce(suite: Suite) -> None:
    peers = f"ONNX Runtime {version('onnxruntime')} (ORT) and OpenVINO {version('openvino')}"
    print(f"{peers}, on {processor_name()}. Turns: {suite.turns}.")
    print("A ratio is Troupe's figure over the better peer's in the same turn: the median, and the")
    print("lowest to the highest. A difference is from ONNX Runtime's outputs.")
    if suite.held_to_avx2:
        beyond = "may use AVX-512 here" if has_any("avx512f") else "finds no AVX-512 here"
        print(f"Troupe and OpenVINO are held to AVX2. ONNX Runtime has no switch, and {beyond}.")


def main() -> int:
    arguments = _parse_arguments()
    suite = Suite(
        programs=arguments.programs.resolve(),
        rows=[ROWS[name] for name in dict.fromkeys(arguments.rows)],
        threads=list(dict.fromkeys(arguments.threads)),
        turns=arguments.turns,
        seconds=arguments.seconds,
        lengths=arguments.lengths,
        held_to_avx2=arguments.isa == "avx2",
    )
    if suite.held_to_avx2 and not is_held_to_avx2():
        # The rows were chosen as they were imported, and those in int8 depend on this.
        os.execve(sys.executable, sys.orig_argv, os.environ | HOLD_TO_AVX2)
    # An export prints its progress, which would land in the middle of a table.
    with contextlib.redirect_stdout(sys.stderr):
        for row in (*suite.rows, *(SERVED_TOGETHER if "together" in arguments.only else ())):
            row.model.path()

    _introduce(suite)
    for name, section in SECTIONS.items():
        if name in arguments.only:
            print(f"\n## {section.__doc__}", flush=True)
            section(suite)
    for failure in dict.fromkeys(suite.failures):
        print(f"error: {failure}", file=sys.stderr)
    return 1 if suite.failures else 0


if __name__ == "__main__":
    sys.exit(main())
