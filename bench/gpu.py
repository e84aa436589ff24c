"""Times models on a GPU against PyTorch. It needs no network."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness.running import PROGRAMS, Command, Runner, compared, output_of, print_heading, print_row
from peers import torch_peer
from workloads.gpu_models import LOOP_FEEDS, NETWORKS, ON_GPU, tanh_loop

TURNS = 5


def against_pytorch(command: Command, peers: Sequence[torch_peer.Run], runs: int) -> str:
    """In each turn, PyTorch's time is that of its fastest form."""
    ours, theirs = [], []
    for _ in range(TURNS):
        figures = json.loads(output_of([*command, ON_GPU, "--resident", f"--runs={runs}"]))
        ours.append(figures["p50_ms"])
        theirs.append(min(torch_peer.median_ms(peer, runs) for peer in peers))
    return compared(ours, theirs)


def speed(runner: Runner) -> None:
    print_heading("Model", "Batch", "Troupe ms", "PyTorch ms", "Ratio")
    loop = torch_peer.tanh_loop(tanh_loop(), LOOP_FEEDS)
    figures = against_pytorch(runner.timing(tanh_loop(), LOOP_FEEDS), [loop], runs=20)
    print_row(f"tanh-loop, {loop()} iterations", "1", figures)
    for model, network in NETWORKS:
        for batch in (1, 32):
            feeds = model.feeds(batch, model.timed_size[1])
            command = runner.timing(model.path(), feeds, "--precision=f16")
            figures = against_pytorch(command, torch_peer.fastest_forms(network(), feeds), runs=200)
            print_row(f"{model.name}, f16", batch, figures)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default=PROGRAMS, help="where they were built")
    troupe = parser.parse_args().programs / "troupe"
    # Without a GPU this says what is missing.
    if subprocess.run([troupe, "inspect", tanh_loop(), ON_GPU]).returncode != 0:
        return 1
    with tempfile.TemporaryDirectory() as folder:
        speed(Runner(troupe, Path(folder)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
