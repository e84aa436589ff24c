"""Times a peer's greedy decoding, as bench/programs/decoding.cpp does Troupe's."""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from harness.machine import peak_megabytes
from harness.running import Feeds

if TYPE_CHECKING:
    import onnxruntime_genai

# It continues a prompt for as long as it is asked for tokens.
Generate = Callable[[list[int]], Iterator[int]]


def empty_caches(ports: list[tuple[str, int]], head_size: int) -> Feeds:
    """For inputs with these names and numbers of heads."""
    return {name: np.zeros((1, heads, 0, head_size), np.float32) for name, heads in ports}


def read_settings(description: str, peers: Collection[str], *counts: str) -> argparse.Namespace:
    """The command line of a script that times a peer. `counts` are its flags for whole numbers."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("model", type=Path)
    parser.add_argument("--input", type=Path, required=True)
    parser.add_argument("--flash", action="store_true", help="llama.cpp's flash attention")
    for flag in counts:
        parser.add_argument(flag, type=int, required=True)
    return parser.parse_args()


def genai_model(folder: Path, threads: int) -> "onnxruntime_genai.Model":
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    return genai.Model(config)


def _genai(settings: argparse.Namespace) -> Callable[[], Generate]:
    import onnxruntime_genai as genai

    def load() -> Generate:
        model = genai_model(settings.model, settings.threads)

        def generate(prompt: list[int]) -> Iterator[int]:
            options = genai.GeneratorParams(model)
            length = len(prompt) + settings.tokens
            options.set_search_options(max_length=length, min_length=length, do_sample=False)
            generator = genai.Generator(model, options)
            generator.append_tokens(np.array(prompt, np.int32))
            while True:
                generator.generate_next_token()
                yield int(generator.get_next_tokens()[0])

        return generate

    return load


def _llama(settings: argparse.Namespace) -> Callable[[], Generate]:
    import llama_cpp

    def load() -> Generate:
        model = llama_cpp.Llama(
            str(settings.model),
            n_ctx=2048,
            n_threads=settings.threads,
            n_threads_batch=settings.threads,
            flash_attn=settings.flash,
            verbose=False,
        )

        def generate(prompt: list[int]) -> Iterator[int]:
            model.reset()
            while True:
                model.eval(prompt)
                logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
                prompt = [int(np.ctypeslib.as_array(logits, (model.n_vocab(),)).argmax())]
                yield prompt[0]

        return generate

    return load


def _ort(settings: argparse.Namespace) -> Callable[[], Generate]:
    from peers.ort_peer import make_session

    def load() -> Generate:
        session = make_session(settings.model / "model.onnx", settings.threads, optimize=True)
        names = [port.name.replace("present", "past_key_values") for port in session.get_outputs()]
        ports = [(port.name, port.shape[1]) for port in session.get_inputs() if port.name in names]

        def generate(prompt: list[int]) -> Iterator[int]:
            feeds, seen = empty_caches(ports, settings.head_size), 0
            while True:
                seen += len(prompt)
                feeds["input_ids"] = np.array([prompt], np.int64)
                feeds["attention_mask"] = np.ones((1, seen), np.int64)
                feeds = dict(zip(names, session.run(None, feeds), strict=True))
                prompt = [int(feeds.pop("logits")[0, -1].argmax())]
                yield prompt[0]

        return generate

    return load


_PEERS = {"genai": _genai, "llama": _llama, "ort": _ort}


def main() -> None:
    settings = read_settings(__doc__, _PEERS, "--tokens", "--head-size", "--threads", "--runs")
    prompt = np.load(settings.input)["prompt"][0].tolist()
    bare_megabytes = peak_megabytes()
    load = _PEERS[settings.peer](settings)

    launch = time.perf_counter()
    generate = load()
    starts, runs = [], []
    for _ in range(1 + settings.runs):
        starts.append(time.perf_counter())
        tokens = generate(prompt)
        runs.append([(next(tokens), time.perf_counter()) for _ in range(settings.tokens)])
        del tokens
    prompts = [run[0][1] - start for start, run in zip(starts, runs, strict=True)]
    steps = [(run[-1][1] - run[0][1]) / (settings.tokens - 1) for run in runs]
    figures = {
        "first_ms": 1000 * (runs[0][0][1] - launch),
        "prompt_ms": 1000 * statistics.median(prompts[1:]),
        "step_ms": 1000 * statistics.median(steps[1:]),
        "peak_rss_mb": peak_megabytes() - bare_megabytes,
        "ids": [token for token, _ in runs[-1]],
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
