"""Checks all of Troupe's CUDA code on a GPU. It needs no network."""

import argparse
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import onnx

from harness.running import (
    PROGRAMS,
    TOLERANCE,
    Command,
    Runner,
    cosine_similarity,
    difference,
    output_of,
    print_heading,
    print_row,
)
from workloads import networks
from workloads.catalog import Model, cached
from workloads.gpu_models import LOOP_FEEDS, NETWORKS, ON_GPU, tanh_loop

LEAST_SIMILARITY = 0.99


def succeeds(command: Command) -> bool:
    return subprocess.run(command, check=False).returncode == 0


def tests(runner: Runner) -> bool:
    """Where there is a GPU, the tests of operators and of loops run on it too."""
    return succeeds([runner.troupe.with_name("troupe_tests")])


def sanitizer(runner: Runner) -> bool:
    # Some tests ask for too much memory on purpose.
    flags = ["--error-exitcode=1", "--report-api-errors=no"]
    return all(
        succeeds(
            ["compute-sanitizer", *flags, *tool, runner.troupe.with_name("troupe_tests"), names]
        )
        for tool, names in (
            (["--track-stream-ordered-races=all"], "[cuda],[gpu]"),
            (["--tool=racecheck"], "Every CUDA kernel agrees with the CPU"),
        )
    )


def conformance(runner: Runner) -> bool:
    """Each of ONNX's cases must end as it does on the CPU."""
    cases = sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir())

    def verdicts(*flags: str) -> list[str]:
        command: Command = [runner.troupe, "verify", *cases, *flags]
        return subprocess.run(command, capture_output=True, text=True).stdout.splitlines()

    on_cpu, on_gpu = verdicts(), verdicts(ON_GPU)
    worse = [gpu for cpu, gpu in zip(on_cpu, on_gpu, strict=True) if cpu[:5] == "PASS " != gpu[:5]]
    print(*worse, f"ONNX's cases on the CPU: {on_cpu[-1]}; on the GPU: {on_gpu[-1]}", sep="\n")
    return not worse


def check_network(runner: Runner, model: Model) -> bool:
    gaps, similarities = [], []
    for size in model.checked_sizes:
        feeds = model.feeds(*size)
        expected = runner.run(model.path(), feeds)[0]
        exact, *rounded = (
            runner.run(model.path(), feeds, ON_GPU, f"--precision={precision}")[0]
            for precision in ("f32", "tf32", "f16", "bf16")
        )
        gaps.append(difference(exact, expected))
        similarities.append([cosine_similarity(actual, expected) for actual in rounded])
    least = np.min(similarities, axis=0)
    print_row(model.name, f"{max(gaps):.1e}", *(f"{similarity:.4f}" for similarity in least))
    return max(gaps) <= TOLERANCE and bool(all(least >= LEAST_SIMILARITY))


def models(runner: Runner) -> bool:
    print_heading("Against the CPU", "Difference in f32", "Cosine in tf32", "f16", "bf16")
    verdicts = [check_network(runner, model) for model, _ in NETWORKS]

    actual, expected = (runner.run(tanh_loop(), LOOP_FEEDS, *flags) for flags in ([ON_GPU], []))
    gap = max(map(difference, actual, expected))
    print(f"| tanh-loop | {gap:.1e} | | | |")

    folder = cached("seeded-gpt2", networks.save_gpt2)
    command: Command = [runner.troupe.with_name("text_generation"), "--ids", "--model", folder]
    same = output_of([*command, ON_GPU]) == output_of(command)
    print(f"\nText generation gives {'the same' if same else 'other'} tokens on the GPU.")
    return all(verdicts) and gap <= TOLERANCE and same


def main() -> int:
    parts = {part.__name__: part for part in (tests, conformance, models, sanitizer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--programs", type=Path, default=PROGRAMS, help="where they were built")
    arguments = parser.parse_args()

    failed = []
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(arguments.programs / "troupe", Path(folder))
        # Without a GPU this says what is missing, where the tests would only be skipped.
        if not succeeds([runner.troupe, "inspect", tanh_loop(), ON_GPU]):
            return 1
        for name in arguments.only:
            print(f"\n## {name}", flush=True)
            try:
                if not parts[name](runner):
                    failed.append(name)
            except Exception:  # The other parts still have much to tell.
                traceback.print_exc()
                failed.append(name)
    print(f"\nFailed: {', '.join(failed)}" if failed else "\nEvery part passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
