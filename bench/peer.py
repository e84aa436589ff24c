"""Times ONNX Runtime as `troupe bench --json` times Troupe, in a process of its own."""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime


def make_session(model: Path, threads: int, optimize: bool) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _peak_megabytes() -> float:
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index("VmHWM:") + 1]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--input", action="append", default=[], metavar="NAME=FILE")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--runs", type=int, required=True)
    parser.add_argument("--no-optimize", action="store_true")
    arguments = parser.parse_args()

    feeds = {name: np.load(file) for name, file in (text.split("=", 1) for text in arguments.input)}
    session = make_session(arguments.model, arguments.threads, not arguments.no_optimize)
    latencies = []
    warm_up = max(3, arguments.runs // 10)
    for _ in range(warm_up + arguments.runs):
        start = time.perf_counter()
        session.run(None, feeds)
        latencies.append(1000 * (time.perf_counter() - start))
    median = statistics.median(latencies[warm_up:])
    print(json.dumps({"p50_ms": median, "peak_rss_mb": _peak_megabytes()}))


if __name__ == "__main__":
    main()
