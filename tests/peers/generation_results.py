"""Compares `troupe generate` with transformers, on the exports of published models."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers

from harness.running import PROGRAMS, Command, output_of, print_heading, print_row
from workloads.catalog import cached
from workloads.decoders import Decoder
from workloads.speech import RATE, recording

NEW_TOKENS = 40
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Whether Troupe and transformers give the same tokens, for each prompt.
Verdicts = Iterator[bool]


def by_optimum(repository: str, task: str) -> Path:
    def write(folder: Path) -> None:
        exporter = [sys.executable, "-m", "optimum.exporters.onnx", "--task", f"{task}-with-past"]
        older = {**os.environ, "PYTHONPATH": os.environ["OPTIMUM_PACKAGES"]}
        subprocess.run([*exporter, "-m", repository, folder], check=True, env=older)

    return cached(f"{repository.rpartition('/')[2]}.optimum", write)


def generated(folder: Path, *flags: str) -> dict[str, list[int]]:
    command: Command = [
        PROGRAMS / "troupe",
        "generate",
        folder,
        "--json",
        f"--max-tokens={NEW_TOKENS}",
    ]
    reply: dict[str, list[int]] = json.loads(output_of([*command, *flags]))
    return reply


def compare_text(folder: Path, model: transformers.PreTrainedModel, prompts: list[str]) -> Verdicts:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.name_or_path)
    for prompt in prompts:
        for penalty in (1.0, 1.3):
            flags = [f"--prompt={prompt}", f"--repetition-penalty={penalty}"]
            if tokenizer.chat_template:
                chat = [{"role": "user", "content": prompt}]
                ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
            else:
                # transformers puts steps of its own in place of those in T5's file.
                own = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
                ids, flags = own.encode(prompt).ids, [*flags, "--raw"]
            tokens = model.generate(
                torch.tensor([ids]),
                attention_mask=torch.ones(1, len(ids)),
                max_new_tokens=NEW_TOKENS,
                repetition_penalty=penalty,
                do_sample=False,
            )[0, 1 if model.config.is_encoder_decoder else len(ids) :]
            reply = generated(folder, *flags)
            yield reply["prompt_token_ids"] == ids and reply["token_ids"] == tokens.tolist()


def _prompts() -> list[str]:
    """The last is read in several pieces."""
    from pydoc_data.topics import topics

    return ["Why is the sky blue?", "Ça va? 你好 😀", topics["execmodel"][:1500]]


def chat_by_genai() -> Verdicts:
    decoder = Decoder(CHAT_MODEL)
    return compare_text(decoder.exported("fp32"), decoder.network(), _prompts())


def chat_by_optimum() -> Verdicts:
    folder = by_optimum(CHAT_MODEL, "text-generation")
    return compare_text(folder, Decoder(CHAT_MODEL).network(), _prompts())


def gpt2() -> Verdicts:
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    return compare_text(by_optimum(name, "text-generation"), model, _prompts())


def _t5(left_out: str) -> Verdicts:
    name = "google-t5/t5-small"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    prompts = ["translate English to German: The sky is blue.", f"summarize: {_prompts()[-1]}"]
    with tempfile.TemporaryDirectory() as folder:
        for file in by_optimum(name, "text2text-generation").iterdir():
            if file.name != left_out:
                Path(folder, file.name).symlink_to(file)
        yield from compare_text(Path(folder), model, prompts)


def t5_merged() -> Verdicts:
    return _t5("decoder_model.onnx")


def t5_apart() -> Verdicts:
    return _t5("decoder_model_merged.onnx")


def whisper() -> Verdicts:
    name = "openai/whisper-tiny"
    folder = by_optimum(name, "automatic-speech-recognition")
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    start = "--prompt=<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
    for second in (0, 10, 20):
        samples = recording()[second * RATE : (second + 8) * RATE] / 32768
        inputs = processor(samples, sampling_rate=RATE, return_tensors="pt")
        tokens = model.generate(**inputs, language="en", max_new_tokens=NEW_TOKENS)[0].tolist()
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            np.save(file.name, inputs["input_features"].numpy())
            ids = generated(folder, start, f"--input=input_features={file.name}")["token_ids"]
        # It leaves out the end token.
        yield [each for each in ids if each != model.generation_config.eos_token_id] == tokens


CASES: dict[str, Callable[[], Verdicts]] = {
    each.__name__: each
    for each in (chat_by_genai, chat_by_optimum, gpt2, t5_merged, t5_apart, whisper)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    verdicts = {name: list(CASES[name]()) for name in parser.parse_args().only}
    print_heading("Export", "Prompts", "With transformers' tokens")
    for name, each in verdicts.items():
        print_row(name, len(each), sum(each))
    return 0 if all(map(all, verdicts.values())) else 1


if __name__ == "__main__":
    sys.exit(main())
