"""The settings that are worth trying for each runtime, given a number of cores.

Troupe stands between the peers, so that its turn is next to both of theirs.
"""

from collections.abc import Sequence

from suite.contest import OPENVINO, ORT, TROUPE, Contender
from suite.rows import Row

STATIC = "--static"
# The flags with which OpenVINO compiles for one size, and for any.
Shapes = Sequence[tuple[str, ...]]
FIXED_SHAPES: Shapes = [(STATIC,)]
OPEN_SHAPES: Shapes = [()]


def _openvino(row: Row, shapes: Shapes, *flags: str, note: str = "") -> list[Contender]:
    flags += ("--precision=int8",) if row.model.int8 else ()
    return [
        Contender(
            OPENVINO, flags + shape, ", ".join(filter(None, [note, "static" if shape else ""]))
        )
        for shape in shapes
    ]


def for_latency(row: Row, threads: int, shapes: Shapes, precision: str = "f32") -> list[Contender]:
    """ONNX Runtime stays in f32. Without `shapes`, OpenVINO is left out."""
    counts = {threads: ""} | ({1: "1 thread"} if row.tiny and threads > 1 else {})
    as_written = () if row.model.optimize else ("--no-optimize",)
    inside = f"--precision={precision}"
    contenders = [Contender(ORT, (f"--threads={n}", *as_written), counts[n]) for n in counts]
    contenders.append(Contender(TROUPE, (f"--threads={threads}", inside, *as_written)))
    for count, note in counts.items():
        contenders += _openvino(row, shapes, f"--threads={count}", inside, note=note)
    return contenders


def for_throughput(row: Row, threads: int, shapes: Shapes) -> list[Contender]:
    """A tiny model's callers are processes, or Python would take a part of the peers' time."""
    streams = f"--streams={threads}"
    callers, note = ((streams, "--processes"), "processes") if row.tiny else ((streams,), "callers")
    contenders = [Contender(ORT, callers, note if threads > 1 else "")]
    if threads > 1:
        contenders.append(Contender(ORT, (f"--threads={threads}",), "one caller"))
    contenders.append(Contender(TROUPE, (f"--threads={threads}", f"--in-flight={2 * threads}")))
    contenders += _openvino(row, shapes, streams, "--queue", note="queue")
    if row.tiny:
        contenders += _openvino(row, shapes, *callers, note=note if threads > 1 else "")
    return contenders


def for_several_models(threads: int) -> list[Contender]:
    """A peer may have more threads than cores, which the system then shares out."""
    every = f"--threads={threads}"
    arrangements = {"--threads=1": "a thread each"}
    if threads > 1:
        arrangements[every] = f"{threads} threads each"
    shared = "--shares-cores"
    return [
        *(Contender(ORT, (count, shared), note) for count, note in arrangements.items()),
        *([Contender(ORT, (every, "--one-pool"), "one pool")] if threads > 1 else []),
        Contender(TROUPE, (every,)),
        *(Contender(OPENVINO, (n, shared, STATIC), note) for n, note in arrangements.items()),
    ]
