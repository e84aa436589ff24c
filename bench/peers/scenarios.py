"""Times a peer in a process of its own, and prints the figures as JSON.

`repeat` and `crowd` match `troupe bench --json` without and with `--in-flight`. `replay` and
`together` match bench/programs/scenarios.cpp, which says what they measure.
"""

import argparse
import json
import math
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

import numpy as np

from harness.machine import peak_megabytes
from harness.running import Feeds, Figures
from peers.engine import Engine, Settings

WARM_UP = 3


# What Python and NumPy hold before a peer is imported, which is not the peer's to answer for.
_BARE_MEGABYTES = peak_megabytes()


@dataclass(frozen=True)
class Job:
    kind: Callable[[Path, Feeds, Settings], Engine]
    settings: Settings
    models: list[Path]
    requests: list[Feeds]
    runs: int
    seconds: float
    output_dir: Path | None

    def load(self, index: int = 0) -> Engine:
        return self.kind(self.models[index], self.requests[index], self.settings)

    def runs_at(self, milliseconds_each: float) -> int:
        """At least `runs`, and enough to fill `seconds`."""
        return max(self.runs, round(1000 * self.seconds / milliseconds_each))

    def write(self, outputs: Feeds) -> None:
        if self.output_dir:
            for index, values in enumerate(outputs.values()):
                np.save(self.output_dir / f"output_{index}.npy", values)


def _milliseconds_since(start: float) -> float:
    return 1000 * (time.perf_counter() - start)


def _latencies(call: Callable[[], object], count: int) -> list[float]:
    latencies = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        latencies.append(1000 * (time.perf_counter() - start))
    return latencies


def repeat(job: Job) -> Figures:
    launch = time.perf_counter()
    engine = job.load()
    call = engine.bind(job.requests[0])
    call()
    first_ms = _milliseconds_since(launch)
    runs = job.runs_at(min(_latencies(call, WARM_UP - 1)))
    _latencies(call, runs // 10 - WARM_UP)
    median = statistics.median(_latencies(call, runs))
    megabytes = peak_megabytes() - _BARE_MEGABYTES
    if job.output_dir:
        job.write(engine.run(job.requests[0]))
    return {"p50_ms": median, "first_ms": first_ms, "peak_rss_mb": megabytes, "runs": runs}


def _callers(engine: Engine, feeds: Feeds, count: int) -> Callable[[int], None]:
    """A call that has `count` threads run a request many times between them."""
    calls = [engine.bind(feeds) for _ in range(count)]
    pool = ThreadPoolExecutor(count)

    def run_many(runs: int) -> None:
        tickets = iter(range(runs))

        def work(call: Callable[[], object]) -> None:
            for _ in tickets:
                call()

        list(pool.map(work, calls))

    return run_many


def _crowd_of_processes(job: Job) -> Figures:
    streams = job.settings.streams
    alone = replace(job.settings, streams=1, processes=False, shares_cores=True)
    share = replace(job, settings=alone, runs=math.ceil(job.runs / streams))
    with ProcessPoolExecutor(streams) as pool:
        shares = list(pool.map(crowd, [share] * streams))
    return {key: sum(figures[key] for figures in shares) for key in shares[0]}


def crowd(job: Job) -> Figures:
    if job.settings.processes:
        return _crowd_of_processes(job)
    engine, streams = job.load(), job.settings.streams
    if job.settings.queue:
        from peers.openvino_peer import OpenVino

        assert isinstance(engine, OpenVino)
        run_many = engine.queue(job.requests[0], 2 * streams)
    else:
        run_many = _callers(engine, job.requests[0], streams)
    each = min(_latencies(partial(run_many, streams), WARM_UP)) / streams
    # With whole rounds, no core stands idle at the end.
    cores = streams * job.settings.threads
    runs = cores * math.ceil(job.runs_at(each) / cores)
    (elapsed,) = _latencies(partial(run_many, runs), 1)
    return {"per_second": 1000 * runs / elapsed, "runs": runs}


def _play(engine: Engine, requests: list[Feeds]) -> tuple[list[float], Feeds]:
    latencies = []
    outputs: Feeds = {}
    for feeds in requests:
        start = time.perf_counter()
        cache = {
            name.replace("present.", "past_key_values."): values
            for name, values in outputs.items()
            if name.startswith("present.")
        }
        outputs = engine.run(feeds | cache)
        latencies.append(_milliseconds_since(start))
    return latencies, outputs


def replay(job: Job) -> Figures:
    launch = time.perf_counter()
    engine = job.load()
    load_ms = _milliseconds_since(launch)
    cold, outputs = _play(engine, job.requests)
    means = []
    for _ in range(job.runs_at(sum(cold))):
        latencies, outputs = _play(engine, job.requests)
        means.append(statistics.mean(latencies[1:]))
    job.write(outputs)
    return {
        "p50_ms": statistics.median(means or [0]),
        "first_ms": load_ms + cold[0],
        "cold_ms": sum(cold),
        "peak_rss_mb": peak_megabytes() - _BARE_MEGABYTES,
        "runs": len(means),
    }


def _call_until(deadline: float, call: Callable[[], object]) -> list[float]:
    latencies = _latencies(call, 1)
    while time.perf_counter() < deadline:
        latencies += _latencies(call, 1)
    return latencies[:-1] or latencies


def together(job: Job) -> Figures:
    calls = [job.load(index).bind(feeds) for index, feeds in enumerate(job.requests)]
    for call in calls:
        _latencies(call, WARM_UP)
    figures = {}
    with ThreadPoolExecutor(len(calls)) as pool:
        caller = partial(_call_until, time.perf_counter() + job.seconds)
        for index, latencies in enumerate(pool.map(caller, calls)):
            figures[f"per_second_{index}"] = 1000 * len(latencies) / sum(latencies)
            figures[f"p99_ms_{index}"] = sorted(latencies)[math.ceil(0.99 * len(latencies)) - 1]
    return figures


def _import_engine(runtime: str) -> Callable[[Path, Feeds, Settings], Engine]:
    """Only one is imported, since the other would count towards the memory."""
    if runtime == "openvino":
        from peers.openvino_peer import OpenVino

        return OpenVino
    from peers.ort_peer import OnnxRuntime

    return OnnxRuntime


def main() -> None:
    scenarios = {scenario.__name__: scenario for scenario in (repeat, crowd, replay, together)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=scenarios)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--input", action="append", required=True, help="a request's .npz file")
    parser.add_argument("--output-dir", type=Path)
    parser.add_argument("--runtime", choices=["onnxruntime", "openvino"], default="onnxruntime")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0)
    settings = parser.add_argument_group("settings", "as in bench/peers/engine.py")
    settings.add_argument("--threads", type=int, default=1)
    settings.add_argument("--streams", type=int, default=1)
    settings.add_argument("--precision", choices=["f32", "bf16", "int8"], default="f32")
    settings.add_argument("--no-optimize", dest="optimize", action="store_false")
    for flag in ("--processes", "--shares-cores", "--one-pool", "--static", "--queue"):
        settings.add_argument(flag, action="store_true")
    arguments = parser.parse_args()

    job = Job(
        _import_engine(arguments.runtime),
        Settings(**{field.name: getattr(arguments, field.name) for field in fields(Settings)}),
        arguments.models,
        [dict(np.load(file)) for file in arguments.input],
        arguments.runs,
        arguments.seconds,
        arguments.output_dir,
    )
    print(json.dumps(scenarios[arguments.scenario](job)))


if __name__ == "__main__":
    main()
