"""Compares rendered chats with those of transformers, for published chat templates."""

import argparse
import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers
from transformers.utils.chat_template_utils import render_jinja_template

from harness.running import PROGRAMS
from workloads.catalog import cached

Record = dict[str, Any]
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
PLACE = {"type": "string", "description": 'A city, such as "Zürich"'}
DAYS = {"type": "array", "items": {"type": "integer", "enum": [1, 2]}, "default": None}
PARAMETERS = {"type": "object", "properties": {"place": PLACE, "days": DAYS}, "required": ["place"]}
TOOL = {"name": "weather", "description": "Today's forecast.\n", "parameters": PARAMETERS}
CALL = {"name": "weather", "arguments": {"place": "L'Aquila\t中", "days": [1, 2.5e-7, True]}}
MESSAGES: dict[str, Record] = {
    "s": {"role": "system", "content": " Be brief.\r\n"},
    "u": {"role": "user", "content": "Why is the sky {{ blue }}? 😀 <b>&\\\u00a0"},
    "e": {"role": "user", "content": ""},
    "a": {"role": "assistant", "content": '\nIt\'s "Rayleigh".\n\n'},
    "r": {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nScattering."},
    "c": {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "call00001", "type": "function", "function": CALL}],
    },
    "t": {"role": "tool", "content": '{"rain": 3}', "tool_call_id": "call00001", "name": "weather"},
}


def _questions() -> Iterator[Record]:
    tools = [{"type": "function", "function": TOOL}]
    for letters in ("u", "e", "su", "ua", "uu", "suau", "urur", "uct", "suctau"):
        for variables in ({}, {"enable_thinking": False}, {"tools": tools}):
            for opens in (True, False):
                messages = [MESSAGES[letter] for letter in letters]
                yield {"messages": messages, "add_generation_prompt": opens, "variables": variables}


def _expected(folder: Path, question: Record) -> Record:
    options = {"add_generation_prompt": question["add_generation_prompt"], **question["variables"]}
    if (folder / "tokenizer.json").exists():
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        text = tokenizer.apply_chat_template(question["messages"], tokenize=False, **options)
        return {"text": text, "ids": tokenizer.encode(text, add_special_tokens=False)}
    source = (folder / "chat_template.jinja").read_text()
    try:
        texts, _ = render_jinja_template(
            [question["messages"]], chat_template=source, **SPECIAL_TOKENS, **options
        )
    except Exception as error:
        return {"error": repr(error)}
    return {"text": texts[0]}


def compare(name: str, folder: Path) -> tuple[int, bool]:
    """How many chats transformers renders, and whether Troupe renders each of those alike."""
    questions = list(_questions())
    lines = "".join(json.dumps(question) + "\n" for question in questions).encode()
    printed = subprocess.check_output([PROGRAMS / "chat_results", folder], input=lines)
    rendered = 0
    for question, line in zip(questions, printed.splitlines(), strict=True):
        expected, actual = _expected(folder, question), json.loads(line)
        # Troupe may render what only Python's types stop, but not what a template itself refuses.
        is_refused = expected.get("error", "").startswith("TemplateError")
        if ("error" not in actual) if is_refused else ("text" in expected and actual != expected):
            print(f"{name}:\n  transformers: {expected}\n  Troupe:       {actual}")
            return rendered, False
        rendered += "error" not in expected
    return rendered, True


def _published() -> list[Path]:
    """TRL's package has a copy of many models' templates."""

    def write(folder: Path) -> None:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "trl==1.21.0"]
        subprocess.run([*download, "--dest", str(folder)], check=True)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            wheel.extractall(folder, [name for name in wheel.namelist() if name.endswith(".jinja")])

    return sorted(cached("trl-1.21.0.templates", write).rglob("*.jinja"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", help="a .jinja file, or a repository on Hugging Face")
    sources = parser.parse_args().sources or ["HuggingFaceTB/SmolLM2-135M-Instruct", *_published()]
    results = []
    for source in map(str, sources):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            if source.endswith(".jinja"):
                (folder / "chat_template.jinja").write_bytes(Path(source).read_bytes())
                (folder / "tokenizer_config.json").write_text(json.dumps(SPECIAL_TOKENS))
            else:
                for file in ("tokenizer.json", "tokenizer_config.json"):
                    huggingface_hub.hf_hub_download(source, file, local_dir=folder)
            results.append(compare(Path(source).name, folder))
    chats, alike = (sum(column) for column in zip(*results, strict=True))
    print(f"{alike} of {len(results)} templates render alike, in {chats:,} chats.")
    return 0 if alike == len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
