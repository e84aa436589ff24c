"""Compares Troupe's tokeniser with Hugging Face's, on seeded strings of many scripts."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import tokenizers
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters

from harness.running import PROGRAMS, print_heading, print_row

PUBLISHED = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "google-t5/t5-small",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "openai/whisper-tiny",
)
# Latin and its marks, Greek, Cyrillic, Hebrew, Arabic, Devanagari, Tamil, Thai, Hangul, symbols,
# kana, ideographs, compatibility forms, mathematical letters and controls.
BLOCKS = (
    *((0x20, 0x7F), (0xA0, 0x250), (0x300, 0x370), (0x1E00, 0x1F00), (0x370, 0x400)),
    *((0x400, 0x500), (0x590, 0x600), (0x600, 0x700), (0x900, 0x980), (0xB80, 0xC00)),
    *((0xE00, 0xE80), (0x1100, 0x1200), (0xAC00, 0xD7A4), (0x2000, 0x2800), (0x3000, 0x3100)),
    *((0x4E00, 0x9FA6), (0x20000, 0x20100), (0xF900, 0xFE00), (0xFF00, 0x10000)),
    *((0x1D400, 0x1D800), (0, 0xA0)),
)
# Hugging Face's tables are of several versions of Unicode, so newer characters may differ.
SCRIPTS = [
    [each for each in map(chr, range(*block)) if unicodedata.ucd_3_2_0.category(each) != "Cn"]
    for block in BLOCKS
]
SCRIPTS.append([*map(chr, range(0x1F600, 0x1F650)), *"\u200d\ufe0f\U0001f3fd\U0001f1e9\U0001f1ea"])
GAPS = (*"     ", "", "", "  ", "\n", "\n\n", "\t", "\r\n", " \n ", "\xa0", "\u3000", "'s ", ". ")
PROSE = " ".join(topics.values()).split(" ")
SPLIT_AS_LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def some_text(draw: random.Random, added: list[str]) -> str:
    def piece() -> str:
        kind, start = draw.random(), draw.randrange(len(PROSE))
        if kind < 0.4:
            return " ".join(PROSE[start : start + draw.randint(1, 6)])
        if kind < 0.5:
            return draw.choice([*added, str(draw.randrange(10**8)), "ab" * 60])
        return "".join(draw.choices(draw.choice(SCRIPTS), k=draw.randint(1, 8)))

    return "".join(draw.choice(GAPS) + piece() for _ in range(draw.randrange(12))) + draw.choice(
        GAPS
    )


def trained(
    model: models.Model, trainer: trainers.Trainer, **parts: object
) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    draw = random.Random(1)
    tokenizer.train_from_iterator((some_text(draw, []) for _ in range(500)), trainer)
    tokenizer.add_special_tokens(["<s>", AddedToken("<mask>", lstrip=True, rstrip=True)])
    tokenizer.add_tokens([AddedToken("The", single_word=True), "\uff37ide", "--"])
    return tokenizer


def with_bytes(tokenizer: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """Gives a model the tokens of bytes to fall back on."""
    file = json.loads(tokenizer.to_str())
    model, names = file["model"], [f"<0x{byte:02X}>" for byte in range(256)]
    if model["type"] == "BPE":
        model["vocab"] |= {name: len(model["vocab"]) + at for at, name in enumerate(names)}
    else:
        model["vocab"] += [[name, 0.0] for name in names]
    model["byte_fallback"] = True
    return tokenizers.Tokenizer.from_str(tokenizers.Tokenizer.from_str(json.dumps(file)).to_str())


def made_here() -> Iterator[tuple[str, tokenizers.Tokenizer]]:
    """Small ones, with the parts that the published ones lack."""
    common: dict[str, Any] = {"special_tokens": ["<unk>"], "show_progress": False}
    pairs = common | {"vocab_size": 1500, "limit_alphabet": 300}
    spaces = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    llama = trained(
        models.BPE(unk_token="<unk>", fuse_unk=True),
        trainers.BpeTrainer(**pairs),
        normalizer=normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
        decoder=decoders.Sequence([*spaces, decoders.Strip(" ", 1, 0)]),
    )
    yield "BPE with bytes, as Llama 2", with_bytes(llama)
    split = splitters.Split(Regex(SPLIT_AS_LLAMA_3), "isolated")
    yield (
        "BPE with a pattern, as Llama 3",
        trained(
            models.BPE(ignore_merges=True),
            trainers.BpeTrainer(**pairs, initial_alphabet=splitters.ByteLevel.alphabet()),
            normalizer=normalizers.NFC(),
            pre_tokenizer=splitters.Sequence([split, splitters.ByteLevel(False, use_regex=False)]),
            decoder=decoders.ByteLevel(),
        ),
    )
    clip = trained(
        models.BPE(unk_token="<unk>", end_of_word_suffix="</w>"),
        trainers.BpeTrainer(**pairs, end_of_word_suffix="</w>"),
        normalizer=normalizers.Sequence(
            [normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase()]
        ),
        pre_tokenizer=splitters.Whitespace(),
        post_processor=processors.BertProcessing(("<unk>", 0), ("<unk>", 0)),
        decoder=decoders.BPEDecoder(),
    )
    clip.enable_truncation(31, direction="left")
    clip.enable_padding(direction="left", pad_to_multiple_of=8)
    yield "BPE with a suffix, cut and padded", clip
    unigram = trained(
        models.Unigram(),
        trainers.UnigramTrainer(**common, vocab_size=6000, unk_token="<unk>"),
        normalizer=normalizers.Sequence([normalizers.Nmt(), normalizers.NFKC()]),
        pre_tokenizer=splitters.Metaspace(prepend_scheme="first"),
        decoder=decoders.Sequence(spaces),
    )
    yield "Unigram with bytes", with_bytes(unigram)
    behaviors = ("merged_with_previous", "merged_with_next", "contiguous", "removed")
    steps = [
        splitters.Split(Regex(f"[{c}]"), how) for c, how in zip("etso", behaviors, strict=True)
    ]
    yield (
        "Whole words",
        trained(
            models.WordLevel(unk_token="<unk>"),
            trainers.WordLevelTrainer(**common),
            normalizer=normalizers.Strip(),
            pre_tokenizer=splitters.Sequence([*steps, splitters.Digits(), splitters.Punctuation()]),
        ),
    )


def differences(path: Path, count: int) -> int:
    peer = tokenizers.Tokenizer.from_file(str(path))
    added = [token.content for token in peer.get_added_tokens_decoder().values()][:20]
    draw = random.Random(0)
    questions: list[dict[str, Any]] = [
        {
            "text": some_text(draw, added),
            "pair": some_text(draw, added) if draw.random() < 0.2 else None,
            "add_special_tokens": draw.random() < 0.8,
            "split_special_tokens": draw.random() < 0.2,
            "noise": [draw.randrange(draw.choice([300, peer.get_vocab_size()])) for _ in range(6)],
        }
        for _ in range(count)
    ]
    lines = "\n".join(map(json.dumps, questions)).encode()
    answers = subprocess.check_output([PROGRAMS / "token_results", path], input=lines).splitlines()
    faults = 0
    for question, answer in zip(questions, map(json.loads, answers), strict=True):
        peer.encode_special_tokens = question["split_special_tokens"]
        encoding = peer.encode(
            question["text"], question["pair"], add_special_tokens=question["add_special_tokens"]
        )
        expected = {name: getattr(encoding, name) for name in ("ids", "type_ids", "attention_mask")}
        expected["decoded"] = expected["streamed"] = peer.decode(encoding.ids)
        expected["noise"] = peer.decode(question["noise"], skip_special_tokens=False)
        wrong = [name for name in expected if answer[name] != expected[name]]
        faults += bool(wrong)
        if wrong and faults == 1:
            name = wrong[0]
            print(
                f"{question!a}\n{name}: {answer[name]!a}\nnot {expected[name]!a}", file=sys.stderr
            )
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", nargs="*", help="on Hugging Face; by default a mixed set")
    parser.add_argument("--count", type=int, default=10_000, help="strings for each tokeniser")
    arguments = parser.parse_args()
    print_heading("Tokeniser", f"Strings of {arguments.count:,} that differ")
    names = arguments.repositories or PUBLISHED
    files = {name: Path(hf_hub_download(name, "tokenizer.json")) for name in names}
    faults = 0
    with tempfile.TemporaryDirectory() as folder:
        for title, tokenizer in () if arguments.repositories else made_here():
            files[title] = Path(folder, title)
            tokenizer.save(str(files[title]))
        for title, path in files.items():
            print_row(title, count := differences(path, arguments.count))
            faults += count
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
