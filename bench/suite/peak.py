"""The machine's peak: the fastest that NumPy or a peer multiplies two large float32 matrices."""

import os
import sys
from pathlib import Path

from harness.running import Command, output_of
from suite.contest import OPENVINO, ORT, Contender, Task, hold, pinned
from workloads import synthetic
from workloads.catalog import cached, normal

_SIDE = synthetic.PRODUCT_SIDE
_RUNS = 7
_IN_NUMPY = f"""
import numpy, statistics, timeit
a, b, c = numpy.random.default_rng(0).random((3, {_SIDE}, {_SIDE}), numpy.float32)
times = timeit.repeat(lambda: numpy.matmul(a, b, out=c), number=1, repeat={_RUNS})
print(1000 * statistics.median(times))
"""


def gigaflops(multiply_adds: int, milliseconds: float) -> float:
    return 2 * multiply_adds / milliseconds / 1e6


def peak_gigaflops(programs: Path, threads: int, turns: int) -> dict[str, float]:
    """For each library, its best turn. One that cannot be held to oneDNN's limit is left out."""
    held = os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2"
    peers = [OPENVINO] if held else [ORT, OPENVINO]
    contenders = [Contender(peer, (f"--threads={threads}",)) for peer in peers]
    model = cached(f"product-{_SIDE}.onnx", synthetic.product)
    task = Task("repeat", [model], [{"x": normal(_SIDE, _SIDE)}], seconds=0, least_runs=_RUNS)
    standings = hold(programs, task, contenders, threads, turns)
    times = {name: min(standing.each(task.cost)) for name, standing in standings.items()}

    limit = ["OPENBLAS_CORETYPE=Haswell"] if held else []
    numpy: Command = ["env", *limit, sys.executable, "-c", _IN_NUMPY]
    times["NumPy"] = min(float(output_of(pinned(numpy, threads))) for _ in range(turns))
    return {name: gigaflops(_SIDE**3, time) for name, time in times.items()}
