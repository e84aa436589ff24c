"""What loops cost and gain in Troupe, and two real models with control flow against their peers."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from harness.running import (
    PROGRAMS,
    TOLERANCE,
    Array,
    Command,
    Feeds,
    Runner,
    column,
    compared,
    difference,
    output_of,
    print_heading,
    print_row,
    take_turns,
)
from peers.ort_peer import make_session
from workloads import synthetic
from workloads.catalog import MODELS, cached, counted, normal
from workloads.speech import RATE, recording, silero

PROMPTS = ("The best way to learn a language is", "Déjà vu:  3.14, 東京 isn't\n\n", "A")
NEW_TOKENS = 100


def check_silero(runner: Runner, rate: int, *flags: str) -> bool:
    """Each runtime carries its own state from chunk to chunk."""
    model = silero()
    speech = recording()[:: RATE // rate] / 32768
    chunk, context = rate * 32 // 1000, rate * 4 // 1000
    session = make_session(model, threads=1, optimize=True)
    ours: list[Array] = [np.zeros(()), np.zeros((2, 1, 128), np.float32)]
    theirs = ours
    gaps, scores = [], []
    for start in range(context, len(speech) - chunk, chunk):
        samples = speech[None, start - context : start + chunk].astype(np.float32)
        feeds: Feeds = {"input": samples, "sr": np.array(rate)}
        ours = runner.run(model, feeds | {"state": ours[1]}, *flags)
        theirs = session.run(None, feeds | {"state": theirs[1]})
        gaps.append(difference(ours[1], theirs[1]))
        scores.append((ours[0].item(), theirs[0].item()))
    actual, expected = np.array(scores).T
    title = " ".join([f"{rate} Hz", *flags])
    spoken, score_gap = np.sum(expected > 0.5), difference(actual, expected)
    print_row(title, len(gaps), spoken, f"{score_gap:.1e}", f"{max(gaps):.1e}")
    return max(score_gap, *gaps) <= TOLERANCE


def check_text_generation() -> bool:
    import transformers  # It takes seconds to import.

    name = "distilbert/distilgpt2"
    tokeniser = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    same = 0
    for prompt in PROMPTS:
        inputs = tokeniser(prompt, return_tensors="pt")
        expected = model.generate(**inputs, do_sample=False, max_new_tokens=NEW_TOKENS)[0].tolist()
        actual = output_of(
            [PROGRAMS / "text_generation", prompt, "--ids", f"--tokens={NEW_TOKENS}"]
        )
        same += list(map(int, actual.split())) == expected
    print(f"\ndistilgpt2 gives the tokens of transformers for {same} of {len(PROMPTS)} prompts.")
    return same == len(PROMPTS)


def check(runner: Runner) -> bool:
    print_heading("Silero VAD", "Chunks", "With speech", "Difference in score", "In state")
    settings = ((16000, ()), (8000, ()), (16000, ("--no-optimize",)))
    verdicts = [check_silero(runner, rate, *flags) for rate, flags in settings]
    return check_text_generation() and all(verdicts)


def _against_each_other(commands: list[Command], turns: int) -> str:
    first, second = take_turns(commands, turns)
    return compared(column(first), column(second))


def time_loops(runner: Runner, turns: int) -> None:
    print_heading("First against second", "Threads", "First ms", "Second ms", "Ratio")
    forms = [MODELS["lstm-loop"].path(), cached("lstm-unrolled.onnx", synthetic.lstm_unrolled)]
    feeds = MODELS["lstm-loop"].feeds(*MODELS["lstm-loop"].timed_size)
    for threads in (1, 2):
        commands = [runner.timing(form, feeds, f"--threads={threads}") for form in forms]
        figures = _against_each_other(commands, turns)
        print_row("The LSTM as a loop, and unrolled", threads, figures)

    stages = cached("two-stages.onnx", synthetic.two_stages)
    feeds = {"count": np.array(1000), "x": normal(synthetic.STAGE_WIDTH)}
    command = runner.timing(stages, feeds, "--threads=2")
    figures = _against_each_other([[*command, "--loop-window=1"], command], turns)
    print_row("Two stages with a window of 1, and with the default", "2", figures)

    print_heading("Iterations", "ns each", "Peak MB")
    for count in (10**3, 10**4, 10**5, 10**6):
        command = runner.timing(MODELS["one-op-loop"].path(), counted(1, count))
        (runs,) = take_turns([command], turns)
        time, peak = statistics.median(column(runs)), max(column(runs, "peak_rss_mb"))
        print_row(f"{count:,}", f"{1e6 * time / count:.0f}", f"{peak:.1f}")
    for program in ("sharing", "responsiveness"):
        print("\n" + output_of([PROGRAMS / program]), end="")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5, help="how often each form is timed")
    parser.add_argument("--only", choices=["check", "time"], help="leave out the other half")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(PROGRAMS / "troupe", Path(folder))
        if arguments.only != "time" and not check(runner):
            print("error: Troupe and a peer disagree", file=sys.stderr)
            return 1
        if arguments.only != "check":
            time_loops(runner, arguments.turns)
    return 0


if __name__ == "__main__":
    sys.exit(main())
