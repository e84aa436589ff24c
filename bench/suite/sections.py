"""The sections of the suite. Each prints its tables."""

import statistics
import tempfile
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from operator import itemgetter
from pathlib import Path

from harness.agreement import Verdict, judge_outputs
from harness.machine import has_any
from harness.running import Figures, Runner, column, print_heading, print_row, take_turns
from suite import checks, contenders
from suite.arithmetic import multiply_adds
from suite.contest import OPENVINO, ORT, TROUPE, Contender, Standings, Task, hold, pinned
from suite.peak import gigaflops, peak_gigaflops
from suite.rows import IN_FLOAT16, OVERHEADS, ROWS, SERVED_TOGETHER, Row, decoding, shuffled_lengths
from suite.tables import (
    NOTHING,
    RUNTIMES,
    Ratio,
    Table,
    better_peer,
    figure,
    geometric_mean,
    number,
    ratio_to,
)
from workloads import synthetic
from workloads.catalog import cached, normal
from workloads.real_inputs import real_inputs

LATENCY = itemgetter("p50_ms")
START_UP = itemgetter("first_ms")
MEMORY = itemgetter("peak_rss_mb")
RATE = itemgetter("per_second")
_DIFFERENCES = ("Troupe's difference", "OpenVINO's")


@dataclass
class Suite:
    """What the sections share: the choices of the command line, and what is known so far."""

    programs: Path
    rows: list[Row]
    threads: list[int]
    turns: int
    seconds: float
    lengths: int
    held_to_avx2: bool
    failures: list[str] = field(default_factory=list)
    _latencies: dict[tuple[str, int], Standings] = field(default_factory=dict)
    _shapes: dict[str, contenders.Shapes] = field(default_factory=dict)

    def hold(self, name: str, task: Task, entrants: list[Contender], threads: int) -> Standings:
        standings = hold(self.programs, task, entrants, threads, self.turns)
        if TROUPE not in standings:
            self.failures.append(f"Troupe cannot run {name}")
        return standings

    def hold_row(self, row: Row, task: Task, entrants: list[Contender], threads: int) -> Standings:
        """It remembers whether OpenVINO did better with fixed shapes."""
        standings = self.hold(row.name, task, entrants, threads)
        if OPENVINO in standings and task.scenario != "replay":
            fixed = contenders.STATIC in standings[OPENVINO].contender.flags
            self._shapes[row.name] = contenders.FIXED_SHAPES if fixed else contenders.OPEN_SHAPES
        return standings

    def shapes(self, row: Row) -> contenders.Shapes:
        return self._shapes.get(row.name, [*contenders.FIXED_SHAPES, *contenders.OPEN_SHAPES])

    def time(self, row: Row, threads: int, precision: str) -> Standings:
        if row.decodes:
            task = Task("replay", [row.model.path()], decoding(row.model), self.seconds, 1)
        else:
            task = Task("repeat", [row.model.path()], [row.feeds()], self.seconds)
        shapes = contenders.OPEN_SHAPES if row.decodes else self.shapes(row)
        entrants = contenders.for_latency(row, threads, shapes, precision)
        return self.hold_row(row, task, entrants, threads)

    def latency(self, row: Row, threads: int) -> Standings:
        """In f32. It is measured once, however many sections ask."""
        if (row.name, threads) not in self._latencies:
            self._latencies[row.name, threads] = self.time(row, threads, "f32")
        return self._latencies[row.name, threads]

    def require(self, name: str, verdict: Verdict) -> str:
        if verdict.matches:
            return verdict.figures
        self.failures.append(f"no match for {name}: {verdict.figures}")
        return f"**{verdict.figures}**"

    def differences(
        self, name: str, standings: Standings, approximate: bool, row: Row | None = None
    ) -> list[str]:
        """Troupe's and OpenVINO's, from ONNX Runtime. Only Troupe's can fail the suite.

        With `row`, Troupe's is judged by the rules for that row's model.
        """
        if ORT not in standings:
            self.failures.append(f"nothing to check {name} against")
            return [NOTHING, NOTHING]
        ours, theirs = (
            judge_outputs(standings[runtime].outputs, standings[ORT].outputs, approximate)
            if runtime in standings
            else None
            for runtime in (TROUPE, OPENVINO)
        )
        if ours and row and not ours.matches:
            actual, expected = standings[TROUPE].outputs, standings[ORT].outputs
            ours = checks.judge(row.model, [row.feeds()], actual, expected, approximate)
        return [
            self.require(name, ours) if ours else NOTHING,
            theirs.figures if theirs else NOTHING,
        ]


def _on(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"


def _has_bf16(suite: Suite) -> bool:
    return not suite.held_to_avx2 and has_any("avx512_bf16", "amx_bf16")


def sizes(suite: Suite) -> None:
    """Outputs at several batch sizes and lengths, optimised and not"""
    print_heading("Largest difference", "Optimised", "With `--no-optimize`")
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(suite.programs / "troupe", Path(folder))
        for model in dict.fromkeys(row.model for row in (*suite.rows, *OVERHEADS)):
            verdicts = checks.at_several_sizes(runner, model)
            print_row(model.name, *(suite.require(model.name, verdict) for verdict in verdicts))


def real(suite: Suite) -> None:
    """Outputs on photographs, speech and prose"""
    precisions = ["f32", *(["bf16"] if _has_bf16(suite) else [])]
    print_heading("Largest difference", *(f"`--precision {each}`" for each in precisions))
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(suite.programs / "troupe", Path(folder))
        for model in {row.model.name: row.model for row in (*suite.rows, *IN_FLOAT16)}.values():
            if samples := real_inputs(model):
                # As in the section on bf16, an int8 model is left in its own precision.
                wanted = precisions[:1] if model.int8 else precisions
                verdicts = checks.in_precisions(runner, model, samples, wanted)
                cells = [suite.require(model.name, each) for each in verdicts]
                print_row(model.name, *cells, *[NOTHING] * (len(precisions) - len(wanted)))


def latency(suite: Suite) -> None:
    """Latency at batch 1, the time to the first result, and peak memory"""
    for threads in suite.threads:
        table = Table(f"Latency on {_on(threads)}, ms", LATENCY, *_DIFFERENCES)
        for row in suite.rows:
            standings = suite.latency(row, threads)
            table.add(
                row.name, standings, *suite.differences(row.name, standings, row.model.int8, row)
            )
        table.sum_up()
        if suite.held_to_avx2 and has_any("avx512f"):
            table = Table("The same without ONNX Runtime, which is not held to AVX2", LATENCY)
            for row in suite.rows:
                standings = suite.latency(row, threads)
                table.add(row.name, {name: standings[name] for name in standings if name != ORT})
            table.sum_up()
        for title, measure in (
            (f"First result on {_on(threads)}, ms", START_UP),
            (f"Peak memory on {_on(threads)}, MB", MEMORY),
        ):
            table = Table(title, measure, noted=False)
            for row in suite.rows:
                table.add(row.name, suite.latency(row, threads))
            table.sum_up()


def throughput(suite: Suite) -> None:
    """Throughput with requests in flight"""
    for threads in suite.threads:
        table = Table(f"Requests a second on {_on(threads)}", RATE, more_is_better=True)
        for row in suite.rows:
            models, least = [row.model.path()], 2 * threads
            task = Task("crowd", models, [row.feeds()], suite.seconds, least, lambda f: -RATE(f))
            entrants = contenders.for_throughput(row, threads, suite.shapes(row))
            table.add(row.name, suite.hold_row(row, task, entrants, threads))
        table.sum_up()


def _joint_rate(figures: Figures) -> float:
    """It is highest when the models have equal shares of the time, whatever each one costs."""
    rates = (figures[f"per_second_{index}"] for index in range(len(SERVED_TOGETHER)))
    return statistics.geometric_mean(rates)


def together(suite: Suite) -> None:
    """Three models served at once"""
    models = [row.model.path() for row in SERVED_TOGETHER]
    requests = [row.feeds() for row in SERVED_TOGETHER]
    task = Task("together", models, requests, 6 * suite.seconds, cost=lambda f: -_joint_rate(f))
    for threads in suite.threads:
        entrants = contenders.for_several_models(threads)
        standings = suite.hold("three models", task, entrants, threads)
        # Every ratio is to this one peer, or a model that another peer favours would set the bar.
        peer = better_peer(standings, _joint_rate, more_is_better=True)
        lines = {"Requests a second, geometric mean": _joint_rate} | {
            f"{row.name}, {title}": itemgetter(f"{key}_{index}")
            for key, title in (("per_second", "requests a second"), ("p99_ms", "p99 in ms"))
            for index, row in enumerate(SERVED_TOGETHER)
        }
        print_heading(f"On {_on(threads)}", *RUNTIMES, "Ratio")
        for title, measure in lines.items():
            cells = (figure(standings.get(r), measure, measure is _joint_rate) for r in RUNTIMES)
            print_row(title, *cells, ratio_to(peer, standings, measure) or NOTHING)


def lengths(suite: Suite) -> None:
    """MiniLM over shuffled lengths, each seen for the first time"""
    row, total = ROWS["minilm-128"], itemgetter("cold_ms")
    requests = shuffled_lengths(row.model, suite.lengths)
    task = Task("replay", [row.model.path()], requests, seconds=0, least_runs=0, cost=total)
    table = Table(f"{suite.lengths} lengths from 1 to 512, ms in all", total, *_DIFFERENCES)
    for threads in suite.threads:
        entrants = contenders.for_latency(row, threads, contenders.OPEN_SHAPES)
        name = "shuffled lengths"
        standings = suite.hold(name, task, entrants, threads)
        table.add(_on(threads), standings, *suite.differences(name, standings, approximate=False))


def bf16(suite: Suite) -> None:
    """Latency with `--precision bf16`"""
    if not _has_bf16(suite):
        who = "a runtime that is held to AVX2" if suite.held_to_avx2 else "this processor"
        print(f"\nSkipped: {who} has neither avx512_bf16 nor amx_bf16.")
        return
    titles = ("Troupe", "ORT in f32", "OpenVINO", "Ratio to ORT", "To OpenVINO", *_DIFFERENCES)
    for threads in suite.threads:
        print_heading(f"On {_on(threads)}, ms", *titles)
        columns: list[list[Ratio]] = [[], []]
        for row in (row for row in suite.rows if not row.model.int8):
            standings = suite.time(row, threads, "bf16")
            ratios = [ratio_to(standings.get(peer), standings, LATENCY) for peer in (ORT, OPENVINO)]
            for found, ratio in zip(columns, ratios, strict=True):
                found += [ratio] if ratio else []
            print_row(
                row.name,
                *(figure(standings.get(runtime), LATENCY) for runtime in RUNTIMES),
                *(ratio or NOTHING for ratio in ratios),
                *suite.differences(f"{row.name} in bf16", standings, True, row),
            )
        means = (f"**{geometric_mean(found)}**" if found else NOTHING for found in columns)
        print_row("**Geometric mean**", "", "", "", *means, "", "")


def _against_ort(suite: Suite, rows: tuple[Row, ...], approximate: bool) -> None:
    print_heading("Model", "Threads", "Troupe ms", "ORT ms", "Ratio", "Memory", "Difference")
    for row in rows:
        task = Task("repeat", [row.model.path()], [row.feeds()], suite.seconds)
        for threads in suite.threads:
            entrants = contenders.for_latency(row, threads, shapes=[])
            standings = suite.hold(row.name, task, entrants, threads)
            print_row(
                row.name,
                threads,
                *(figure(standings.get(runtime), LATENCY) for runtime in (TROUPE, ORT)),
                *(ratio_to(standings.get(ORT), standings, m) or NOTHING for m in (LATENCY, MEMORY)),
                suite.differences(row.name, standings, approximate)[0],
            )


def float16(suite: Suite) -> None:
    """Models converted to float16, against ONNX Runtime"""
    _against_ort(suite, IN_FLOAT16, approximate=True)


def overheads(suite: Suite) -> None:
    """Small nodes and loop iterations, against ONNX Runtime"""
    _against_ort(suite, OVERHEADS, approximate=False)


def scaling(suite: Suite) -> None:
    """Loading and running 100,000 nodes, against 10,000"""
    threads = max(suite.threads)
    print_heading(f"First result on {_on(threads)}, ms", "100,000 nodes", "10,000", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(suite.programs / "troupe", Path(folder))
        for write, flags in product((synthetic.chain, synthetic.wide), ([], ["--no-optimize"])):
            commands = []
            for count in (100_000, 10_000):
                path = cached(f"{write.__name__}-{count}.onnx", partial(write, count=count))
                timing = runner.timing(path, {"x0": normal(16)}, f"--threads={threads}", *flags)
                commands.append(pinned(timing, threads))
            times = [column(each, "first_ms") for each in take_turns(commands, suite.turns, 0)]
            medians = (number(statistics.median(each)) for each in times)
            print_row(" ".join([write.__name__, *flags]), *medians, Ratio.between(*times))


def peak(suite: Suite) -> None:
    """The share of the machine's peak, for the arithmetic as the model has it written"""
    work = {row: multiply_adds(row.model.path(), row.feeds()) for row in suite.rows if row.heavy}
    for threads in suite.threads:
        rates = peak_gigaflops(suite.programs, threads, suite.turns)
        listed = ", ".join(f"{name} {number(rate)}" for name, rate in rates.items())
        print(f"\nA large product on {_on(threads)}, in GFLOP/s: {listed}.")
        print_heading(f"Share of the best on {_on(threads)}", "Multiply-adds, 10⁹", *RUNTIMES)
        for row, count in work.items():
            shares = {
                runtime: f"{gigaflops(count, standing.median(LATENCY)) / max(rates.values()):.0%}"
                for runtime, standing in suite.latency(row, threads).items()
            }
            print_row(row.name, number(count / 1e9), *(shares.get(r, NOTHING) for r in RUNTIMES))


SECTIONS = {
    section.__name__: section
    for section in (
        sizes,
        real,
        latency,
        throughput,
        together,
        lengths,
        bf16,
        float16,
        overheads,
        scaling,
        peak,
    )
}
