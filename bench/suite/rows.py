"""The rows of the suite: a model at one size."""

from dataclasses import dataclass

import numpy as np

from harness.machine import has_any, is_held_to_avx2
from harness.running import Feeds
from workloads.catalog import MODELS, Model, in_float16, in_int8

PROMPT_TOKENS = 8
DECODED_TOKENS = 64
LONGEST_SENTENCE = 512


@dataclass(frozen=True)
class Row:
    name: str
    model: Model
    size: tuple[int, int]
    # Arithmetic takes most of its time, so its share of the machine's peak says something.
    heavy: bool = False
    # A peer may do best by leaving threads idle.
    tiny: bool = False
    # Its latency is that of `decoding`, rather than of one request.
    decodes: bool = False

    def feeds(self) -> Feeds:
        return self.model.feeds(*self.size)


def _row(name: str, **traits: bool) -> Row:
    return Row(name, MODELS[name], MODELS[name].timed_size, **traits)


# The rows whose mean has been followed longest. It is reported beside that of all.
CORE = (
    _row("resnet50", heavy=True),
    _row("mobilenetv2", heavy=True),
    _row("efficientnet-b0", heavy=True),
    _row("vit-base", heavy=True),
    Row("minilm-16", MODELS["minilm"], (1, 16)),
    Row("minilm-128", MODELS["minilm"], (1, 128), heavy=True),
    _row("bert-base", heavy=True),
    _row("whisper-tiny", heavy=True),
    _row("distilgpt2", decodes=True),
    _row("silero", tiny=True),
    _row("minilm-int8"),
)
_WIDER = (
    _row("detr", heavy=True),
    _row("lraspp"),
    _row("densenet169", heavy=True),
    _row("squeezenet", heavy=True),
    _row("whisper-base", heavy=True),
    _row("piper"),
    Row("resnet50-batch32", MODELS["resnet50"], (32, 224), heavy=True),
    _row("camera"),
)
# Without VNNI, the peers' int8 products overflow unless the weights have only 7 bits.
_NARROW = is_held_to_avx2() or not has_any("avx512_vnni", "avx_vnni")
_IN_INT8 = (
    Row("resnet50-int8", in_int8(MODELS["resnet50"], reduce_range=_NARROW), (1, 224)),
    Row("bert-base-int8", in_int8(MODELS["bert-base"], "MatMul", reduce_range=_NARROW), (1, 128)),
)
SUITE = (*CORE, *_WIDER, *_IN_INT8)
# Each gets a mean.
GROUPS = {
    "core": CORE,
    "float32": tuple(row for row in SUITE if not row.model.int8),
    "int8": tuple(row for row in SUITE if row.model.int8),
}
OVERHEADS = tuple(
    _row(name, tiny=True) for name in ("chain", "one-op-loop", "lstm-loop", "recurrent")
)
ROWS = {row.name: row for row in (*SUITE, *OVERHEADS, _row("distilbert", heavy=True))}
IN_FLOAT16 = tuple(
    Row(f"{name}-float16", in_float16(ROWS[name].model), ROWS[name].size)
    for name in ("resnet50", "bert-base", "minilm-16", "minilm-128")
)
SERVED_TOGETHER = (ROWS["mobilenetv2"], ROWS["minilm-128"], ROWS["resnet50"])


def decoding(model: Model) -> list[Feeds]:
    """A prompt with an empty cache, and then single tokens, whose cache is left to the runtime.

    The tokens are given rather than picked from the logits, so that a near tie cannot send the
    runtimes different ways.
    """
    total = PROMPT_TOKENS + DECODED_TOKENS
    ids = np.random.default_rng(0).integers(1000, 30000, (1, total))

    def step(start: int, end: int) -> Feeds:
        return {
            "input_ids": ids[:, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }

    prompt = model.feeds(1, 0) | step(0, PROMPT_TOKENS)
    return [prompt, *(step(at, at + 1) for at in range(PROMPT_TOKENS, total))]


def shuffled_lengths(model: Model, count: int) -> list[Feeds]:
    """Sentences of `count` different lengths, spread evenly from 1 to the longest."""
    lengths = np.linspace(1, LONGEST_SENTENCE, count).round().astype(int)
    return [model.feeds(1, length) for length in np.random.default_rng(0).permutation(lengths)]
