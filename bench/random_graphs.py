"""Checks that Troupe, with and without its optimiser, agrees with ONNX Runtime on random graphs."""

import argparse
import itertools
import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graph_drafts import Value, all_nodes, with_batch
from graph_generator import random_model
from peer import make_session
from running import PROGRAMS, TOLERANCE, Array, Command, Feeds, Runner, difference

# `troupe verify` screens many graphs in one process, and allows an absolute error plus a relative
# one. A quarter of the tolerance for each keeps both of Troupe's answers within half of it from the
# peer's, and so within it of each other. The few graphs that miss this are then measured.
SHARE = TOLERANCE / 4
# A graph is drawn again if the peer's own answer depends on this much noise. It is put into the
# inputs, and after the approximated curves, whose flat ends let no noise through.
NOISE = 5e-7
CURVES = {"Elu", "Erf", "Gelu", "LogSoftmax", "Sigmoid", "Softmax", "Softplus", "Tanh"}
SMALLEST_PEAK = 0.01
BATCH_SIZES = (3, 1, 2)
GRAPHS_PER_PROCESS = 100
MODES = {"optimised": [], "unoptimised": ["--no-optimize"]}


@dataclass
class Request:
    feeds: Feeds
    expected: list[Array]
    # The answer with noise.
    nearby: list[Array]


def add_noise(graph: onnx.GraphProto) -> None:
    nodes = []
    for node in graph.node:
        nodes.append(node)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                add_noise(attribute.g)
        if node.op_type in CURVES:
            name = node.output[0]
            clean, factor = f"{name}_clean", f"{name}_factor"
            node.output[0] = clean
            spread: dict[str, Any] = {
                "low": 1 - NOISE,
                "high": 1 + NOISE,
                "seed": float(len(nodes)),
            }
            nodes.append(helper.make_node("RandomUniformLike", [clean], [factor], **spread))
            nodes.append(helper.make_node("Mul", [clean, factor], [name]))
    replacement = onnx.GraphProto(node=nodes)
    graph.ClearField("node")
    graph.MergeFrom(replacement)


def ask_peer(path: Path, inputs: Sequence[Value], seed: int) -> list[Request]:
    model, noisy_path = onnx.load(path), path.with_stem("noisy")
    add_noise(model.graph)
    onnx.save(model, noisy_path)
    plain, shaken = (make_session(each, threads=1, optimize=False) for each in (path, noisy_path))
    numbers = np.random.default_rng(seed)
    requests = []
    for batch in BATCH_SIZES:
        feeds: Feeds = {}
        noisy: Feeds = {}
        for each in inputs:
            values = numbers.uniform(-2, 2, with_batch(each.shape, batch))
            noise = numbers.uniform(-NOISE, NOISE, values.shape)
            feeds[each.name] = np.asarray(values, np.float32)
            noisy[each.name] = np.asarray(values * (1 + noise), np.float32)
        requests.append(Request(feeds, plain.run(None, feeds), shaken.run(None, noisy)))
    return requests


def absolute_tolerance(requests: Sequence[Request]) -> float | None:
    """By the output whose largest value is the smallest. None if the graph is ill conditioned."""
    pairs = [
        (expected.astype(np.float64), nearby.astype(np.float64))
        for request in requests
        for expected, nearby in zip(request.expected, request.nearby, strict=True)
    ]
    if not np.all([np.isfinite(pair).all() for pair in pairs]):
        return None
    peak = min(float(np.abs(expected).max()) for expected, _ in pairs)
    steady = all(np.allclose(b, a, rtol=SHARE / 2, atol=peak * SHARE / 2) for a, b in pairs)
    return peak * SHARE if steady and peak >= SMALLEST_PEAK else None


def set_tolerance(folder: Path, absolute: float) -> None:
    (folder / "data.json").write_text(json.dumps({"rtol": SHARE, "atol": absolute}))


def write_case(seed: int, folder: Path, tally: Counter[str]) -> list[Request]:
    """In the layout of ONNX's test suite. Troupe has no say in which graphs are kept."""
    source = random.Random(seed)
    folder.mkdir(parents=True, exist_ok=True)
    while True:
        model, inputs = random_model(source)
        onnx.save(model, folder / "model.onnx")
        requests = ask_peer(folder / "model.onnx", inputs, seed)
        if tolerance := absolute_tolerance(requests):
            break
        tally["redrawn"] += 1
    tally["nodes"] += len(list(all_nodes(model.graph.node)))
    set_tolerance(folder, tolerance)
    for number, request in enumerate(requests):
        data = folder / f"test_data_set_{number}"
        data.mkdir(exist_ok=True)
        for kind, arrays in (("input", [*request.feeds.values()]), ("output", request.expected)):
            for index, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{index}.pb")
    return requests


def faults_in(command: Command, cases: Sequence[Path]) -> dict[str, str]:
    """What went wrong, by the names of the cases."""
    try:
        result = subprocess.run(
            [*command, *cases], capture_output=True, text=True, timeout=60 + len(cases)
        )
    except subprocess.TimeoutExpired:
        ending = "it did not finish"
    else:
        lines = result.stdout.splitlines()
        faults = dict(line[5:].split(": ", 1) for line in lines if line.startswith("FAIL "))
        passes = sum(line.startswith("PASS ") for line in lines)
        if passes + len(faults) == len(cases) and result.returncode == bool(faults):
            return faults
        ending = f"it ended with status {result.returncode} {result.stderr.strip()}"
    if len(cases) == 1:
        return {cases[0].name: ending}
    halves = cases[: len(cases) // 2], cases[len(cases) // 2 :]
    faults = faults_in(command, halves[0]) | faults_in(command, halves[1])
    return faults or {cases[0].name: f"{ending}, but only with the next {len(cases) - 1} graphs"}


def screen(troupe: Path, cases: Sequence[Path]) -> dict[str, str]:
    return {
        name: f"{mode}: {fault}"
        for mode, flags in MODES.items()
        for name, fault in faults_in([troupe, "verify", *flags], cases).items()
    }


def measure(troupe: Path, case: Path, requests: Sequence[Request]) -> str | None:
    """Compares each output by its own largest value, in all three pairs of answers."""
    # A fault that takes several requests to one model would not show in the separate runs below.
    peak = max(float(np.abs(each).max()) for request in requests for each in request.expected)
    set_tolerance(case, peak * TOLERANCE)
    if faults := screen(troupe, [case]):
        return faults[case.name]
    runner = Runner(troupe, case)
    for number, request in enumerate(requests):
        answers = {
            mode: runner.run(case / "model.onnx", request.feeds, *flags)
            for mode, flags in MODES.items()
        } | {"ONNX Runtime": request.expected}
        for one, other in itertools.combinations(answers, 2):
            gap = max(map(difference, answers[one], answers[other]))
            if gap > TOLERANCE:
                return f"{one} and {other} differ by {gap:.1e} on test_data_set_{number}"
    return None


def check(seeds: range, troupe: Path, keep: Path | None, tally: Counter[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        requests = {str(seed): write_case(seed, folder / str(seed), tally) for seed in seeds}
        for name, suspicion in screen(troupe, [folder / name for name in requests]).items():
            is_inexact = " at element " in suspicion
            fault = measure(troupe, folder / name, requests[name]) if is_inexact else suspicion
            if fault is None:
                continue
            print(f"FAIL --seed {name} --count 1: {fault}", flush=True)
            tally["failed"] += 1
            if keep:
                shutil.copytree(folder / name, keep / name, dirs_exist_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="how many graphs")
    parser.add_argument("--seed", type=int, default=0, help="the first graph's; the rest count up")
    parser.add_argument("--keep", type=Path, help="a folder for the cases that fail")
    parser.add_argument("--troupe", type=Path, default=PROGRAMS / "troupe")
    arguments = parser.parse_args()

    seeds = range(arguments.seed, arguments.seed + arguments.count)
    tally: Counter[str] = Counter()
    for start in range(0, len(seeds), GRAPHS_PER_PROCESS):
        check(seeds[start : start + GRAPHS_PER_PROCESS], arguments.troupe, arguments.keep, tally)
    print(
        f"{len(seeds) - tally['failed']} of {len(seeds)} graphs agree. They have {tally['nodes']} "
        f"nodes, and {tally['redrawn']} more were passed over as ill conditioned."
    )
    return 1 if tally["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
