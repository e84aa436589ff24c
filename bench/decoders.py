"""A 4-bit language model against onnxruntime-genai and llama.cpp, and whether it is right."""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from harness.machine import processor_name
from harness.running import (
    PROGRAMS,
    Array,
    Command,
    Runner,
    output_of,
    print_heading,
    print_row,
    save_request,
    script,
)
from peers.decoder_peers import empty_caches
from peers.ort_peer import make_session
from suite.contest import pinned
from workloads.decoders import Decoder

TROUPE, GENAI, LLAMA, ORT = "Troupe", "onnxruntime-genai", "llama.cpp", "ONNX Runtime"
NEW_TOKENS = 48
Turns = list[dict[str, Any]]


@dataclass(frozen=True)
class Bench:
    decoder: Decoder
    folder: Path
    threads: list[int]
    turns: int

    def ours(self, precision: str = "int4") -> Command:
        return [PROGRAMS / "decoding", self.decoder.exported(precision) / "model.onnx"]

    def theirs(self, peer: str, source: str = "decoder_peers") -> Command:
        model = self.decoder.in_q4_0() if peer == "llama" else self.decoder.exported("int4")
        program = script(f"bench/peers/{source}.py")
        return ["env", "OPENBLAS_NUM_THREADS=1", *program, peer, model]

    def measure(self, program: Command, threads: int, prompt: int) -> dict[str, Any]:
        request = save_request(self.folder / "prompt.npz", {"prompt": self.decoder.text(prompt)})
        sizes = [f"--tokens={NEW_TOKENS}", f"--head-size={self.decoder.head_size}"]
        effort = [f"--threads={threads}", f"--runs={3 if prompt < 1000 else 1}"]
        command = pinned([*program, "--input", request, *sizes, *effort], threads)
        figures: dict[str, Any] = json.loads(output_of(command))
        return figures

    def in_turn(self, programs: dict[str, Command], threads: int, prompt: int) -> dict[str, Turns]:
        turns: dict[str, Turns] = {name: [] for name in programs}
        for _ in range(self.turns):
            for name, program in programs.items():
                turns[name].append(self.measure(program, threads, prompt))
        return turns


def _median(turns: Turns, key: str) -> float:
    return float(statistics.median(figures[key] for figures in turns))


def speed(bench: Bench) -> bool:
    """Tokens a second. The ratio is to the better peer in the same turn."""
    print_heading("Measure", "Threads", TROUPE, GENAI, LLAMA, "Ratio", "Of the memory's speed")
    weights = bench.decoder.exported("int4") / "model.onnx.data"
    programs: dict[str, Command] = {
        GENAI: bench.theirs("genai"),
        TROUPE: bench.ours(),
        "memory": [PROGRAMS / "decoding", weights, "--memory"],
        LLAMA: bench.theirs("llama"),
        "flash": [*bench.theirs("llama"), "--flash"],
    }
    for threads in bench.threads:
        for prompt in (128, 1024):
            turns = bench.in_turn(programs, threads, prompt)
            for key, count, title in (
                ("step_ms", 1, f"Decoding after {prompt:,} tokens"),
                ("prompt_ms", prompt, f"A prompt of {prompt:,}"),
            ):
                llama = min(turns[LLAMA], turns["flash"], key=lambda own: _median(own, key))
                contenders = (turns[TROUPE], turns[GENAI], llama)
                rates = [f"{1000 * count / _median(own, key):,.0f}" for own in contenders]
                each = zip(*contenders, strict=True)
                ratio = statistics.median(min(a[key], b[key]) / ours[key] for ours, a, b in each)
                # The caches are read too, so this understates the share.
                share = _median(turns["memory"], "step_ms") / _median(turns[TROUPE], "step_ms")
                print_row(title, threads, *rates, f"{ratio:.2f}", f"{share:.0%}" * (count == 1))
    return True


def start(bench: Bench) -> bool:
    """From the file to the first token after a prompt of 128, and the peak of memory."""
    print_heading("Runtime", "Threads", "First token, ms", "Peak, MB")
    programs = {ORT: bench.theirs("ort"), TROUPE: bench.ours(), GENAI: bench.theirs("genai")}
    for threads in bench.threads:
        for name, turns in bench.in_turn(programs, threads, 128).items():
            cells = (f"{_median(turns, key):.0f}" for key in ("first_ms", "peak_rss_mb"))
            print_row(name, threads, *cells)
    return True


def growth(bench: Bench) -> bool:
    """A step on one thread, under an observer that times its nodes."""
    print_heading("Cached tokens", "Step, ms", "Attention, ms", "The rest, ms")
    program = [*bench.ours(), "--attention"]
    prompts = (100, 1000, 4000)
    rounds = [[bench.measure(program, 1, prompt) for prompt in prompts] for _ in range(bench.turns)]
    for prompt, turns in zip(prompts, zip(*rounds, strict=True), strict=True):
        step, attention = (_median(list(turns), key) for key in ("step_ms", "attention_ms"))
        print_row(f"{prompt:,}", f"{step:.2f}", f"{attention:.2f}", f"{step - attention:.2f}")
    return True


def users(bench: Bench) -> bool:
    """Tokens a second for 16 users, over the whole time from the first prompt to the last token."""
    count, tokens = 16, 128
    text = bench.decoder.text(100 * count)[0]
    prompts = {
        str(user): text[100 * user :][: 17 + 2 * (7 * user % count)] for user in range(count)
    }
    flags: Command = [
        "--input",
        save_request(bench.folder / "users.npz", prompts),
        f"--tokens={tokens}",
    ]
    programs: dict[str, Command] = {
        GENAI: bench.theirs("genai", "decoder_batches"),
        TROUPE: [PROGRAMS / "users", bench.decoder.exported("int4")],
        LLAMA: bench.theirs("llama", "decoder_batches"),
        "flash": [*bench.theirs("llama", "decoder_batches"), "--flash"],
    }

    def figure(program: Command, threads: int, key: str = "total_ms") -> float:
        command = pinned([*program, *flags, f"--threads={threads}"], threads)
        return float(json.loads(output_of(command))[key])

    print_heading("Threads", TROUPE, GENAI, LLAMA, "Ratio")
    for threads in bench.threads:
        turns = [
            {name: 1000 * count * tokens / figure(each, threads) for name, each in programs.items()}
            for _ in range(bench.turns)
        ]
        llama = max(LLAMA, "flash", key=lambda name: _median(turns, name))
        ratio = statistics.median(each[TROUPE] / max(each[GENAI], each[llama]) for each in turns)
        rates = (f"{_median(turns, name):,.0f}" for name in (TROUPE, GENAI, llama))
        print_row(threads, *rates, f"{ratio:.2f}")
    alike = figure([*programs[TROUPE], "--alone"], max(bench.threads), "as_alone")
    print(f"\n{alike:.0f} of {count} users get the tokens that they get alone.")
    return alike == count


def waits(bench: Bench) -> bool:
    """Milliseconds: three users beside a prompt of 4,000 tokens, and two turns after 1,000."""
    print_heading("Threads", "The prompt", "The longest wait", "First turn", "Second turn")
    request = save_request(bench.folder / "long.npz", {"prompt": bench.decoder.text(4000)})
    program: Command = [
        PROGRAMS / "users",
        bench.decoder.exported("int4"),
        "--waits",
        "--input",
        request,
    ]
    for threads in bench.threads:
        command = pinned([*program, f"--threads={threads}"], threads)
        turns = [json.loads(output_of(command)) for _ in range(bench.turns)]
        print_row(threads, *(f"{_median(turns, key):,.0f}" for key in turns[0]))
    return True


def _perplexity(logits: Array, ids: Array) -> float:
    scores = logits[0, :-1].astype(np.float64)
    scores -= scores.max(axis=1, keepdims=True)
    chosen = scores[np.arange(len(scores)), ids[0, 1:].astype(np.int64)]
    return float(np.exp(np.mean(np.log(np.exp(scores).sum(axis=1)) - chosen)))


def results(bench: Bench) -> bool:
    """Perplexity on 1,024 tokens of text, and greedy tokens in float32."""
    import torch

    print_heading("File", "Flag", TROUPE, ORT, "Ratio")
    ids, decoder = bench.decoder.text(1024), bench.decoder
    runner = Runner(PROGRAMS / "troupe", bench.folder)
    agrees = True
    for precision, formats in (("int4", ()), ("fp32", ("f16", "int8", "int4"))):
        model = decoder.exported(precision) / "model.onnx"
        session = make_session(model, threads=max(bench.threads), optimize=True)
        ports = [(port.name, port.shape[1]) for port in session.get_inputs() if "past" in port.name]
        feeds = empty_caches(ports, decoder.head_size)
        feeds |= {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        theirs = _perplexity(session.run(["logits"], feeds)[0], ids)
        for flags in ((), *((f"--weights={each}",) for each in formats)):
            ours = _perplexity(runner.run(model, feeds, *flags)[0], ids)
            print_row(
                precision, *flags or ("",), f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs:.4f}"
            )
            agrees &= bool(flags) or abs(ours / theirs - 1) <= 0.01

    network, same, prompts = decoder.network(), 0, (5, 100, 300)
    network.generation_config.eos_token_id = None
    for prompt in prompts:
        given = torch.from_numpy(decoder.text(prompt))
        expected = network.generate(
            given, attention_mask=torch.ones_like(given), do_sample=False, max_new_tokens=NEW_TOKENS
        )
        actual = bench.measure(bench.ours("fp32"), max(bench.threads), prompt)["ids"]
        same += actual == expected[0, prompt:].tolist()
    print(f"\nIn float32, {same} of {len(prompts)} prompts get transformers' {NEW_TOKENS} tokens.")
    return agrees and same == len(prompts)


PARTS: dict[str, Callable[[Bench], bool]] = {
    part.__name__: part for part in (results, speed, start, growth, users, waits)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="one like Llama")
    add("--only", nargs="+", choices=PARTS, default=list(PARTS))
    add("--threads", nargs="+", type=int, default=[1, 2], metavar="N")
    add("--turns", type=int, default=3, help="how often each runtime is timed")
    arguments = parser.parse_args()
    peers = ("onnxruntime", "onnxruntime-genai", "llama-cpp-python")
    print(f"{', '.join(f'{name} {version(name)}' for name in peers)}, on {processor_name()}.")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Decoder(arguments.model), Path(folder), arguments.threads, arguments.turns)
        for name in arguments.only:
            print(f"\n## {PARTS[name].__doc__}", flush=True)
            if not PARTS[name](bench):
                print("error: Troupe and a peer disagree", file=sys.stderr)
                return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
