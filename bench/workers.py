"""Checks and times models on workers: results, throughput, the wire, and noticing a loss."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from harness.running import (
    PROGRAMS,
    TOLERANCE,
    Runner,
    column,
    compared,
    difference,
    output_of,
    print_heading,
    print_row,
    run_parts,
    take_turns,
)
from workloads import synthetic
from workloads.catalog import MODELS, Model, normal

TROUPE = PROGRAMS / "troupe"
NETWORKS = (MODELS["resnet50"], MODELS["minilm"])
NESTED_LOOP = Model(
    "nested-loop",
    synthetic.nested_loop,
    lambda rows, _: {"x": normal(rows, 64, synthetic.NESTED_WIDTH)},
    (16, 0),
    ((16, 0), (1, 0)),
)


@dataclass(frozen=True)
class Worker:
    address: str
    process: subprocess.Popen[str]


@contextmanager
def started(count: int) -> Iterator[list[Worker]]:
    """Workers on loopback, with one thread each."""
    with ExitStack() as stack:
        workers = []
        for _ in range(count):
            command = [str(TROUPE), "worker", "--listen=127.0.0.1:0", "--threads=1"]
            process = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(process.kill)
            assert process.stdout is not None
            workers.append(Worker(process.stdout.readline().split()[-1], process))
        yield workers


def on(workers: list[Worker]) -> str:
    return "--workers=" + ",".join(worker.address for worker in workers)


def results(runner: Runner) -> bool:
    print_heading("Difference from a local run", "2 split", "2 replicas", "8 split", "8 replicas")
    worst = 0.0
    with started(8) as workers:
        ways = [
            (on(workers[:n]), *mode)
            for n in (2, 8)
            for mode in (("--use-all-workers",), ("--replicate",))
        ]
        for model in (*NETWORKS, NESTED_LOOP):
            gaps = [0.0] * len(ways)
            for size in (model.timed_size, model.checked_sizes[-1]):
                feeds = model.feeds(*size)
                local = runner.run(model.path(), feeds)
                for at, flags in enumerate(ways):
                    pairs = zip(runner.run(model.path(), feeds, *flags), local, strict=True)
                    gaps[at] = max(gaps[at], *(difference(a, b) for a, b in pairs))
            print_row(model.name, *(f"{gap:.1g}" for gap in gaps))
            worst = max(worst, *gaps)
    return worst <= TOLERANCE


def throughput(runner: Runner) -> bool:
    """For as many workers as there are cores, up to eight."""
    print_heading("Requests a second", "Workers", "With them", "With one", "Ratio")
    counts = [count for count in (2, 4, 8) if count <= max(len(os.sched_getaffinity(0)), 2)]
    with started(counts[-1]) as workers:
        for model in (*NETWORKS, NESTED_LOOP):
            # A loop is shared out within one request.
            is_loop = model is NESTED_LOOP
            timing = runner.timing(model.path(), model.feeds(*model.timed_size))
            ways = {
                f"{count} {name}": [
                    *timing,
                    on(workers[:count]),
                    *mode,
                    f"--in-flight={1 if is_loop else 3 * count}",
                ]
                for count in counts
                for name, mode in (("split", ()), ("replicas", ("--replicate",)))
                if not (is_loop and mode)
            }
            alone = [*timing, on(workers[:1]), f"--in-flight={1 if is_loop else 3}"]
            one, *others = take_turns([alone, *ways.values()], turns=5, seconds=15)
            for name, turns in zip(ways, others, strict=True):
                cells = compared(column(turns, "per_second"), column(one, "per_second"))
                print_row(model.name, name, cells)
    return True


def wire(_: Runner) -> bool:
    with started(1) as (worker,):
        print("\n" + output_of([PROGRAMS / "wire", worker.address]), end="", flush=True)
    return True


def losses(runner: Runner) -> bool:
    """From the signal until the client warns of it."""
    print_heading("A worker that is", "Noticed after (s)")
    model = MODELS["minilm"]
    for name, harm in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
        with started(2) as workers:
            command = runner.timing(model.path(), model.feeds(1, 16), on(workers), "--runs=1000000")
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as client:
                assert client.stderr is not None
                time.sleep(8)
                workers[1].process.send_signal(harm)
                start = time.perf_counter()
                warning = client.stderr.readline()
                print_row(name, f"{time.perf_counter() - start:.2f}")
                client.kill()
        if not warning.startswith(f"warning: worker {workers[1].address}"):
            return False
    return True


PARTS = {"results": results, "throughput": throughput, "wire": wire, "losses": losses}


def main() -> int:
    return run_parts(__doc__, list(PARTS), lambda name, folder: PARTS[name](Runner(TROUPE, folder)))


if __name__ == "__main__":
    sys.exit(main())
