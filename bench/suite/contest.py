"""Has the runtimes do one task in turn, each in a process of its own, on the same cores."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path

import numpy as np

from harness.running import Array, Command, Feeds, Figures, save_request, script

TROUPE, ORT, OPENVINO = "Troupe", "ORT", "OpenVINO"
# Or else NumPy's idle threads would spin beside a peer as it starts.
_PEER: Command = ["env", "OPENBLAS_NUM_THREADS=1", *script("bench/peers/scenarios.py")]

Measure = Callable[[Figures], float]


@dataclass(frozen=True)
class Task:
    """`scenario` is one of those in scenarios.py. Of two settings, the lower `cost` is better."""

    scenario: str
    models: list[Path]
    requests: list[Feeds]
    seconds: float
    least_runs: int = 3
    cost: Measure = field(default=itemgetter("p50_ms"))


@dataclass(frozen=True)
class Contender:
    """A runtime at some settings. `note` tells them from its others in a table."""

    runtime: str
    flags: tuple[str, ...]
    note: str = ""


@dataclass
class Standing:
    contender: Contender
    turns: list[Figures]
    outputs: list[Array]

    def each(self, measure: Measure) -> list[float]:
        return [measure(figures) for figures in self.turns]

    def median(self, measure: Measure) -> float:
        return statistics.median(self.each(measure))


# By runtime, at its best settings. One that cannot do the task is missing.
Standings = dict[str, Standing]


def _cores() -> list[int]:
    """Those that this process may use. A core's second hardware thread comes after every first."""

    def shares_a_core(cpu: int) -> bool:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.exists() and int(siblings.read_text().replace("-", ",").split(",")[0]) < cpu

    return sorted(sorted(os.sched_getaffinity(0)), key=shares_a_core)


def pinned(command: Command, threads: int) -> Command:
    return ["taskset", "--cpu-list", ",".join(map(str, _cores()[:threads])), *command]


class _Contest:
    def __init__(self, programs: Path, task: Task, threads: int, folder: Path) -> None:
        self._programs, self._task, self._threads, self._folder = programs, task, threads, folder
        self._operands: Command = [*task.models]
        for index, feeds in enumerate(task.requests):
            self._operands += ["--input", save_request(folder / f"request_{index}.npz", feeds)]
        # The first peer finds out how many runs fill the time, and everyone then does as many.
        self._runs: int | None = None

    def _output_of(self, contender: Contender, program: Command, *flags: str | Path) -> str | None:
        """None if it fails, after a note that says why."""
        command = pinned([*program, *self._operands, *contender.flags, *flags], self._threads)
        ended = subprocess.run(command, capture_output=True, text=True)
        if ended.returncode == 0:
            return ended.stdout
        who = " ".join([contender.runtime, *contender.flags])
        reason = ended.stderr.strip()[-400:] or f"it ended with {ended.returncode}"
        print(f"note: {who} failed on {self._task.models[0].name}: {reason}", file=sys.stderr)
        return None

    def _uses_the_command(self, contender: Contender) -> bool:
        return contender.runtime == TROUPE and self._task.scenario in ("repeat", "crowd")

    def measure(self, contender: Contender, *flags: str | Path) -> Figures | None:
        task = self._task
        program: Command
        if self._uses_the_command(contender):
            program = [self._programs / "troupe", "bench", "--json"]
        elif contender.runtime == TROUPE:
            program = [self._programs / "scenarios", task.scenario]
        else:
            program = [*_PEER, task.scenario]
            flags += ("--runtime=openvino",) if contender.runtime == OPENVINO else ()
        flags += (f"--runs={self._runs or task.least_runs}",)
        if self._runs is None and not self._uses_the_command(contender):
            flags += (f"--seconds={task.seconds}",)
        if (printed := self._output_of(contender, program, *flags)) is None:
            return None
        figures: Figures = json.loads(printed)
        if "runs" in figures:
            self._runs = int(figures["runs"])
        return figures

    def first_turn(self, contender: Contender) -> Standing | None:
        """It also gives the outputs, if the scenario has any."""
        keep: Command = ["--output-dir", tempfile.mkdtemp(dir=self._folder)]
        if not self._uses_the_command(contender):
            figures = self.measure(contender, *keep)
        else:
            figures = self.measure(contender)
            if figures and self._task.scenario == "repeat":
                self._output_of(contender, [self._programs / "troupe", "run"], *keep)
        folder = Path(keep[-1])
        count = len(list(folder.iterdir()))
        outputs = [np.load(folder / f"output_{index}.npy") for index in range(count)]
        return Standing(contender, [figures], outputs) if figures else None


def hold(
    programs: Path, task: Task, contenders: Sequence[Contender], threads: int, turns: int
) -> Standings:
    """Every contender takes the first turn, and each runtime's best one takes the rest."""
    for model in task.models:
        model.read_bytes()  # Nobody should have to wait for the disk.
    with tempfile.TemporaryDirectory() as folder:
        contest = _Contest(programs, task, threads, Path(folder))
        standings: Standings = {}
        for standing in filter(None, map(contest.first_turn, contenders)):
            rival = standings.get(standing.contender.runtime, standing)
            best = min(rival, standing, key=lambda each: each.median(task.cost))
            standings[best.contender.runtime] = best
        for _ in range(turns - 1):
            for runtime, standing in list(standings.items()):
                if figures := contest.measure(standing.contender):
                    standing.turns.append(figures)
                else:
                    del standings[runtime]
    return standings
