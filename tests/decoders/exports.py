"""Small language models with random weights, as each exporter writes them."""

import os
import subprocess
import sys
from pathlib import Path

import onnx
import torch
import transformers
from torch import Tensor

VOCABULARY = 80
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 32,
    "tie_word_embeddings": True,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
ARCHITECTURES = {
    "llama": lambda: transformers.LlamaConfig(**SIZES),
    # It normalises queries and keys.
    "qwen3": lambda: transformers.Qwen3Config(**SIZES),
    # It has windows and soft caps.
    "gemma2": lambda: transformers.Gemma2Config(
        **SIZES, sliding_window=4, attn_logit_softcapping=2.0, query_pre_attn_scalar=16
    ),
}


def network(architecture: str) -> transformers.PreTrainedModel:
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(ARCHITECTURES[architecture]()).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.15 * torch.randn_like(weight)
    return model


def _saved(architecture: str, folder: Path) -> Path:
    """Exporters want a tokeniser beside the weights."""
    import tokenizers

    source = folder / "source"
    network(architecture).save_pretrained(source)
    words = tokenizers.models.WordLevel({str(id): id for id in range(VOCABULARY)}, "0")
    tokeniser = tokenizers.Tokenizer(words)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokeniser).save_pretrained(source)
    return source


def by_genai(architecture: str, folder: Path, precision: str, *options: str) -> onnx.ModelProto:
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
    places: list[str | Path] = [
        "-i",
        _saved(architecture, folder),
        "-o",
        folder,
        "-c",
        folder / "cache",
    ]
    extras = ["--extra_options", "hf_token=false", *options]
    subprocess.run([*builder, "-p", precision, *places, *extras], check=True)
    return onnx.load(folder / "model.onnx")


def t5_by_optimum(folder: Path) -> transformers.PreTrainedModel:
    """Writes an encoder and a merged decoder into the folder."""
    torch.manual_seed(3)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=VOCABULARY, decoder_start_token_id=0, **sizes)
    model = transformers.T5ForConditionalGeneration(config).eval()
    with torch.no_grad():
        # With its usual first weights, it would only repeat one token.
        for name, weight in model.named_parameters():
            weight *= 4 if weight.ndim == 2 and "shared" not in name else 1
    model.save_pretrained(folder / "source")
    exporter = [sys.executable, "-m", "optimum.exporters.onnx", "-m", str(folder / "source")]
    task = "--task=text2text-generation-with-past"
    subprocess.run([*exporter, task, folder], check=True, env=_older_packages())
    return model


def _older_packages() -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": os.environ["OPTIMUM_PACKAGES"]}


def by_optimum(architecture: str, folder: Path) -> onnx.ModelProto:
    """One If on `use_cache_branch`, between a decoder without a past and one with."""
    _saved(architecture, folder)
    script = Path(__file__).with_name("merge_with_optimum.py")
    subprocess.run([sys.executable, script, folder], check=True, env=_older_packages())
    return onnx.load(folder / "model.onnx")


class _Step(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: transformers.PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: Tensor, mask: Tensor, positions: Tensor, past: list[Tensor]
    ) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
            cache.layers[layer].keys, cache.layers[layer].values = past[2 * layer : 2 * layer + 2]
        out = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return out.logits, *(part for each in cache.layers for part in (each.keys, each.values))


def by_torch(model: transformers.PreTrainedModel, folder: Path, opset: int) -> onnx.ModelProto:
    config = model.config
    names = [f"{n}.{part}" for n in range(config.num_hidden_layers) for part in ("key", "value")]
    shape = (2, config.num_key_value_heads, 5, config.head_dim)
    ids, mask = torch.ones((2, 3), dtype=torch.int64), torch.ones((2, 8), dtype=torch.int64)
    any_size = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    any_past = {0: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}
    torch.onnx.export(
        _Step(model).eval(),
        (ids, mask, ids.cumsum(1) + 4, [torch.zeros(shape, dtype=model.dtype) for _ in names]),
        folder / "model.onnx",
        input_names=["input_ids", "attention_mask", "position_ids"]
        + [f"past_key_values.{name}" for name in names],
        output_names=["logits"] + [f"present.{name}" for name in names],
        dynamic_shapes=(any_size, any_size, any_size, [any_past] * len(names)),
        opset_version=opset,
    )
    return onnx.load(folder / "model.onnx")
