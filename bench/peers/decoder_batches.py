"""Times a peer's greedy decoding for many users, as bench/programs/users.cpp does Troupe's.

The peers get every prompt at the start, which is their best case.
"""

import argparse
import json
import time
from collections.abc import Callable

import numpy as np

from peers.decoder_peers import genai_model, read_settings

# It gives each of the prompts so many tokens.
Batch = Callable[[list[list[int]], int], None]


def _genai(settings: argparse.Namespace) -> Batch:
    import onnxruntime_genai as genai

    model = genai_model(settings.model, settings.threads)
    filler = json.loads((settings.model / "genai_config.json").read_text())["model"]["pad_token_id"]

    def run(prompts: list[list[int]], tokens: int) -> None:
        longest = max(map(len, prompts))
        options = genai.GeneratorParams(model)
        length = longest + tokens
        options.set_search_options(
            batch_size=len(prompts), max_length=length, min_length=length, do_sample=False
        )
        generator = genai.Generator(model, options)
        rows = [prompt + [filler] * (longest - len(prompt)) for prompt in prompts]
        generator.append_tokens(np.array(rows, np.int32))
        for _ in range(tokens):
            generator.generate_next_token()

    return run


def _llama(settings: argparse.Namespace) -> Batch:
    """A sequence for each user in one context, as its server's parallel slots have it."""
    import llama_cpp as llama

    holder = llama.Llama(str(settings.model), n_ctx=256, verbose=False)
    options = llama.llama_context_default_params()
    options.n_seq_max = settings.users
    options.n_ctx = 256 * settings.users
    options.n_threads = options.n_threads_batch = settings.threads
    options.flash_attn_type = int(settings.flash)
    context = llama.llama_init_from_model(holder.model, options)
    batch = llama.llama_batch_init(options.n_batch, 0, 1)

    def step(pieces: list[list[int]], seen: list[int]) -> list[list[int]]:
        ends, row = [], 0
        for user, piece in enumerate(pieces):
            for offset, token in enumerate(piece):
                batch.token[row], batch.pos[row] = token, seen[user] + offset
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, user
                batch.logits[row] = offset == len(piece) - 1
                row += 1
            ends.append(row - 1)
            seen[user] += len(piece)
        batch.n_tokens = row
        if llama.llama_decode(context, batch) != 0:
            raise RuntimeError("llama.cpp could not decode the batch")
        rows = (llama.llama_get_logits_ith(context, end) for end in ends)
        return [[int(np.ctypeslib.as_array(each, (holder.n_vocab(),)).argmax())] for each in rows]

    def run(prompts: list[list[int]], tokens: int) -> None:
        llama.llama_memory_clear(llama.llama_get_memory(context), True)
        seen = [0] * len(prompts)
        for _ in range(tokens):
            prompts = step(prompts, seen)

    return run


_PEERS = {"genai": _genai, "llama": _llama}


def main() -> None:
    settings = read_settings(__doc__, _PEERS, "--tokens", "--threads")
    prompts = [each.tolist() for each in np.load(settings.input).values()]
    settings.users = len(prompts)
    run = _PEERS[settings.peer](settings)
    run(prompts, settings.tokens)
    start = time.perf_counter()
    run(prompts, settings.tokens)
    print(json.dumps({"total_ms": 1000 * (time.perf_counter() - start)}))


if __name__ == "__main__":
    main()
