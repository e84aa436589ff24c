"""Language models and splits over TLS, on links with the rate and the delay of a real network."""

import json
import random
import signal
import statistics
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict, Unpack

import troupe
from harness.lan import TROUPE, Lan, connected, core_of
from harness.running import (
    Command,
    Runner,
    column,
    compared,
    output_of,
    print_heading,
    print_row,
    run_parts,
    take_turns,
)
from workloads.catalog import MODELS
from workloads.decoders import Decoder

DECODER = Decoder("HuggingFaceTB/SmolLM2-135M-Instruct")
#: Its weights are 86 MB.
TOO_SMALL = "--weight-limit=70MB"
TURNS = 5


class Placement(TypedDict, total=False):
    precision: Literal["f32", "f16"]
    replicate: bool
    use_all_workers: bool
    rebalance: bool


def client_of(lan: Lan) -> troupe.Runtime:
    return troupe.Runtime(threads=1, tls=lan.certificates)


def generator_on(
    lan: Lan, runtime: troupe.Runtime, **options: Unpack[Placement]
) -> troupe.Generator:
    workers = [lan.address(machine) for machine in sorted(lan.workers)]
    return troupe.Generator(DECODER.exported("int4"), runtime=runtime, workers=workers, **options)


def prompts_of(count: int, length: int) -> list[list[int]]:
    text = DECODER.text(length + 7 * count)[0].tolist()
    return [text[7 * user : 7 * user + length] for user in range(count)]


def links(folder: Path) -> bool:
    for megabits in (1000, 100):
        with connected(folder, megabits=megabits) as lan:
            print(f"\nAt {megabits} Mbit/s:\n" + output_of([TROUPE, "status", *lan.flags(1, 2)]))
    return True


def traffic(folder: Path) -> bool:
    """All that crosses the switch, with the headers of TCP and TLS."""
    print_heading("Context", "Bytes for a token", "With f16")
    contexts = (16, 256, 1024, 4096)
    prompts = [prompts_of(1, context)[0] for context in contexts]
    columns = []
    precisions: tuple[Literal["f32", "f16"], ...] = ("f32", "f16")
    for precision in precisions:
        with connected(folder) as lan, client_of(lan) as runtime:
            generator = generator_on(
                lan, runtime, precision=precision, use_all_workers=True, rebalance=False
            )

            def bytes_for(prompt: list[int], tokens: int) -> int:
                before = lan.tell("count")
                generator.generate(  # noqa: B023
                    prompt, max_tokens=tokens, temperature=0.8, ignore_end_tokens=True, scope="one"
                ).result()
                return lan.tell("count") - before

            # The first run leaves the prompt's caches for the other two.
            runs = [[bytes_for(prompt, tokens) for tokens in (1, 1, 129)] for prompt in prompts]
            columns.append([(long - short) // 128 for _, short, long in runs])
    for row in zip(contexts, *columns, strict=True):
        print_row(*row)
    return all(max(each) < 1.1 * min(each) for each in columns)


def decoding(users: int, *flags: str) -> Command:
    sizes = [f"--users={users}", "--prompt-tokens=16", "--new-tokens=128", "--runs=1"]
    return [TROUPE, "bench", "--json", DECODER.exported("int4"), "--threads=1", *sizes, *flags]


def decoding_rate(*commands: Command) -> float:
    """Tokens a second, of all the commands together."""
    running = [subprocess.Popen(each, stdout=subprocess.PIPE, text=True) for each in commands]
    return sum(float(json.loads(each.communicate()[0])["decode_per_second"]) for each in running)


def rates_compared(turns: Sequence[Sequence[float]]) -> str:
    return compared([turn[0] for turn in turns], [turn[1] for turn in turns], ".3g")


def rates(folder: Path) -> bool:
    prompts = prompts_of(16, 40)

    def answers(generator: troupe.Generator) -> list[list[int]]:
        replies = [
            generator.generate(prompt, max_tokens=64, temperature=user % 2, top_p=0.9, seed=user)
            for user, prompt in enumerate(prompts)
        ]
        return [reply.result().token_ids for reply in replies]

    with connected(folder) as lan:
        for machine in (1, 2):
            lan.start(machine, TOO_SMALL)
        with client_of(lan) as runtime:
            expected = answers(troupe.Generator(DECODER.exported("int4"), runtime=runtime))
            are_same = answers(generator_on(lan, runtime)) == expected
        print_heading("Tokens a second", "Two workers", "Local", "Ratio")
        for users, processes in ((1, 1), (16, 2)):
            local: list[Command] = [
                ["taskset", "--cpu-list", str(core_of(number)), *decoding(users // processes)]
                for number in range(processes)
            ]
            turns = [
                (decoding_rate(decoding(users, *lan.flags(1, 2))), decoding_rate(*local))
                for _ in range(TURNS)
            ]
            print_row(f"{users} at once", rates_compared(turns))
    return are_same


@dataclass(frozen=True)
class Fault:
    begin: Callable[[Lan, int], object]
    end: Callable[[Lan, int], object]


FAULTS = {
    "killed": Fault(Lan.stop, Lan.start),
    "frozen": Fault(
        lambda lan, machine: lan.workers[machine].send_signal(signal.SIGSTOP),
        lambda lan, machine: lan.workers[machine].send_signal(signal.SIGCONT),
    ),
    "cut off": Fault(
        lambda lan, machine: lan.tell(f"cut {machine}"),
        lambda lan, machine: lan.tell(f"mend {machine}"),
    ),
}


def longest_pause(replies: list[troupe.Reply]) -> float:
    """The longest time in which one of the replies neither grew nor ended."""
    latest = [(reply.text, time.perf_counter()) for reply in replies]
    longest = 0.0
    while unfinished := [(at, reply) for at, reply in enumerate(replies) if not reply.done()]:
        time.sleep(0.02)
        for at, reply in unfinished:
            longest = max(longest, time.perf_counter() - latest[at][1])
            if reply.text != latest[at][0]:
                latest[at] = (reply.text, time.perf_counter())
    return longest


def faults(folder: Path) -> bool:
    """25 rounds of 20 generations. In each, one worker fails at a moment that the seed picks."""
    users, prompt_tokens, new_tokens = 20, 24, 40
    prompts = prompts_of(25 * users, prompt_tokens)
    chance = random.Random(2027)

    def start(generator: troupe.Generator, number: int) -> list[troupe.Reply]:
        return [
            generator.generate(
                prompts[user],
                max_tokens=new_tokens,
                temperature=user % 2,
                repetition_penalty=1.1,
                ignore_end_tokens=True,
                seed=user,
            )
            for user in range(number * users, (number + 1) * users)
        ]

    with troupe.Runtime(threads=1) as runtime:
        local = troupe.Generator(DECODER.exported("int4"), runtime=runtime)
        expected = [[reply.result() for reply in start(local, number)] for number in range(25)]
        began = time.perf_counter()
        for reply in [local.generate(prompt, max_tokens=1) for prompt in prompts[:users]]:
            reply.result()
        seconds_per_token = (time.perf_counter() - began) / (users * prompt_tokens)

    results: dict[tuple[str, str], list[tuple[int, float, float]]] = {}
    for placement, rounds in (("split", range(16)), ("replicas", range(16, 25))):
        with connected(folder) as lan, client_of(lan) as runtime:
            replicate = placement == "replicas"
            generator = generator_on(lan, runtime, replicate=replicate, use_all_workers=True)
            for number in rounds:
                while len({shard.worker for shard in generator.model.placement()}) < 2:
                    time.sleep(0.05)
                name, machine = list(FAULTS)[number % 3], chance.choice((1, 2))
                replies = start(generator, number)
                # Some moments fall among the prompts, and most among the replies.
                time.sleep(chance.uniform(0.1, 1.5))
                FAULTS[name].begin(lan, machine)
                known = sum(len(generator.tokenizer.encode(each.text).ids) for each in replies)
                pause = longest_pause(replies)
                FAULTS[name].end(lan, machine)
                right = sum(
                    (got.result().text, got.result().token_ids) == (wanted.text, wanted.token_ids)
                    for got, wanted in zip(replies, expected[number], strict=True)
                )
                intake = (users * prompt_tokens + known) * seconds_per_token
                results.setdefault((placement, name), []).append((right, pause, pause - intake))

    print_heading("Placement", "A worker is", "Exact", "Longest pause (s)", "Without the intake")
    for (placement, name), each in results.items():
        counts, pauses, delays = zip(*each, strict=True)
        exact = f"{sum(counts)} of {users * len(each)}"
        print_row(placement, name, exact, f"{max(pauses):.1f}", f"{max(delays):.1f}")
    return all(right == users for each in results.values() for right, _, _ in each)


class Load:
    """Keeps a model on two workers busy, and counts its requests or tokens."""

    def __init__(
        self, name: str, runtime: troupe.Runtime, machines: tuple[int, int], is_fixed: bool = False
    ) -> None:
        self.start: Callable[[], troupe.Request | troupe.Reply]
        workers = [Lan.address(machine) for machine in machines]
        if name in MODELS:
            feeds = MODELS[name].feeds(*MODELS[name].timed_size)
            self.model = runtime.load(
                MODELS[name].path(),
                workers=workers,
                samples=feeds,
                use_all_workers=is_fixed,
                rebalance=not is_fixed,
            )
            self.start, self.at_once, self.each = lambda: self.model.submit(feeds), 8, 1
        else:
            generator = troupe.Generator(
                DECODER.exported("int4"),
                runtime=runtime,
                workers=workers,
                use_all_workers=is_fixed,
                rebalance=not is_fixed,
            )
            self.model, self.at_once, self.each = generator.model, 16, 16
            self.start = lambda: generator.generate(
                [1, 2, 3], max_tokens=self.each, ignore_end_tokens=True
            )

    def rate(self, seconds: float) -> float:
        """Until the last request that began in that time has ended."""
        began = time.perf_counter()
        running, count = deque(self.start() for _ in range(self.at_once)), 0
        while running:
            running.popleft().result()
            count += 1
            if time.perf_counter() < began + seconds:
                running.append(self.start())
        return self.each * count / (time.perf_counter() - began)

    def split(self) -> list[int]:
        return [shard.weight_bytes for shard in self.model.placement()]


@contextmanager
def halved(machine: int) -> Iterator[None]:
    """Another process takes half of that worker's core."""
    spin = ["taskset", "--cpu-list", str(core_of(machine)), sys.executable, "-c", "while 1: pass"]
    with subprocess.Popen(spin) as rival:
        try:
            yield
        finally:
            rival.kill()


def imbalance(folder: Path) -> bool:
    """Fixed splits run on two more workers, of which the slow one has less room than half needs."""
    titles = ("Before", "Slowed", "Last move seen (s)", "Then", "Best fixed split", "Ratio")
    print_heading("A second, with one worker at half speed", *titles)
    for name in ("resnet50", "minilm", DECODER.name):
        with connected(folder, workers=4) as lan, client_of(lan) as runtime:
            load = Load(name, runtime, (1, 2))
            load.rate(8)
            before, split = load.rate(3), load.split()
            even_share = split[-1]
            with halved(2):
                began = time.perf_counter()
                slowed, settled = load.rate(3), 0.0
                while time.perf_counter() < began + 30:
                    load.rate(2)
                    if load.split() != split:
                        split, settled = load.split(), time.perf_counter() - began
            contests = []
            for part in (0.55, 0.65, 0.75, 0.85):
                lan.start(4, f"--weight-limit={int(part * even_share)}")
                with client_of(lan) as other:
                    fixed = Load(name, other, (3, 4), is_fixed=True)
                    fixed.rate(0)
                    with halved(2):
                        contests.append([(load.rate(1.5), fixed.rate(1.5)) for _ in range(3)])
            if load.split() != split:
                settled = time.perf_counter() - began
        closest = min(contests, key=lambda turns: statistics.median(a / b for a, b in turns))
        print_row(name, f"{before:.0f}", f"{slowed:.0f}", f"{settled:.0f}", rates_compared(closest))
    return True


def slow_link(folder: Path) -> bool:
    print_heading("A second, at 100 Mbit/s", "At once", "Two workers", "One", "Ratio")
    with connected(folder, megabits=100) as lan:
        teams = (lan.flags(1, 2), lan.flags(1))
        for model in (MODELS["resnet50"], MODELS["minilm"]):
            timing = Runner(TROUPE, folder).timing(model.path(), model.feeds(*model.timed_size))
            for at_once, seconds in ((1, 3), (6, 40)):
                commands = [[*timing, *flags, f"--in-flight={at_once}"] for flags in teams]
                two, one = take_turns(commands, turns=3, seconds=seconds)
                cells = compared(column(two, "per_second"), column(one, "per_second"))
                print_row(model.name, at_once, cells)
        for users in (1, 16):
            both = [[decoding_rate(decoding(users, *flags)) for flags in teams] for _ in range(3)]
            print_row(DECODER.name, users, rates_compared(both))
    return True


PARTS = {
    "links": links,
    "traffic": traffic,
    "rates": rates,
    "faults": faults,
    "imbalance": imbalance,
    "slow-link": slow_link,
}


def main() -> int:
    # The machines reach nothing but each other, so all that is downloaded comes first.
    DECODER.exported("int4")
    for name in ("resnet50", "minilm"):
        MODELS[name].path()
    return run_parts(__doc__, list(PARTS), lambda name, folder: PARTS[name](folder))


if __name__ == "__main__":
    sys.exit(main())
