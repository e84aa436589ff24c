"""Times steps of training against PyTorch's, and with a large table against a small one."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from harness.running import (
    PROGRAMS,
    Command,
    Feeds,
    column,
    compared,
    print_heading,
    print_row,
    take_turns,
)
from workloads.training_runs import contenders, written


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
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        networks = {network: contenders(scratch, network) for network in ("cnn", "lstm")}
        time_steps(networks, arguments.turns)
        time_tables(scratch, arguments.turns)
    return 0


if __name__ == "__main__":
    sys.exit(main())
