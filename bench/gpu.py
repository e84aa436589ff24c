"""Times models on a GPU against PyTorch. It needs no network."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from harness.running import PROGRAMS, Command, Runner, compared, output_of, print_heading, print_row
from peers import torch_peer
from workloads import networks
from workloads.gpu_models import LOOP_FEEDS, NETWORKS, ON_GPU, seeded_smollm2, tanh_loop


@dataclass(frozen=True)
class Bench:
    runner: Runner
    # Whether it does as little as it takes to go through every line.
    is_brief: bool

    def usually(self, count: int, brief: int = 1) -> int:
        return brief if self.is_brief else count

    def against_pytorch(self, command: Command, peers: Sequence[torch_peer.Run], runs: int) -> str:
        """In each turn, PyTorch's time is that of its fastest form."""
        ours, theirs = [], []
        runs = self.usually(runs)
        for _ in range(self.usually(3)):
            figures = json.loads(output_of([*command, ON_GPU, "--resident", f"--runs={runs}"]))
            ours.append(figures["p50_ms"])
            theirs.append(min(torch_peer.median_ms(peer, runs) for peer in peers))
        return compared(ours, theirs)

    def loops(self) -> None:
        """Against eager PyTorch."""
        loop = torch_peer.tanh_loop(tanh_loop(), LOOP_FEEDS)
        figures = self.against_pytorch(self.runner.timing(tanh_loop(), LOOP_FEEDS), [loop], runs=20)
        print_row(f"tanh-loop, {loop()} iterations", 1, figures)

        prompt, count = self.usually(128, 2), self.usually(128, 4)
        command = self.runner.timing(seeded_smollm2(), {}, ON_GPU, "--weights=int4")
        command += [f"--prompt-tokens={prompt}", f"--new-tokens={count}"]
        decoder = networks.smollm2().to(torch_peer.DEVICE, torch.float16)
        torch_peer.decoded_per_second(decoder, prompt, 2)
        ours, theirs = [], []
        for _ in range(self.usually(3)):
            ours.append(1000 / json.loads(output_of(command))["decode_per_second"])
            theirs.append(1000 / torch_peer.decoded_per_second(decoder, prompt, count))
        print_row("A token of SmolLM2, in 4 bits against f16", 1, compared(ours, theirs))

    def networks(self, batch: int) -> None:
        for model, network in NETWORKS:
            feeds = model.feeds(self.usually(batch), model.timed_size[1])
            command = self.runner.timing(model.path(), feeds, "--precision=f16")
            peers = torch_peer.fastest_forms(network(), feeds)
            print_row(f"{model.name}, f16", batch, self.against_pytorch(command, peers, runs=200))


def main() -> int:
    parts = ("loops", "batch-1", "batch-32")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--programs", type=Path, default=PROGRAMS, help="where they were built")
    parser.add_argument("--brief", action="store_true", help="only go through the motions")
    arguments = parser.parse_args()
    troupe = arguments.programs / "troupe"
    # Without a GPU this says what is missing.
    if subprocess.run(
        [troupe, "inspect", tanh_loop(), ON_GPU], stdout=subprocess.DEVNULL
    ).returncode:
        return 1
    print_heading("Model", "Batch", "Troupe ms", "PyTorch ms", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Runner(troupe, Path(folder)), arguments.brief)
        for part in arguments.only:
            bench.loops() if part == "loops" else bench.networks(int(part.removeprefix("batch-")))
    return 0


if __name__ == "__main__":
    sys.exit(main())
