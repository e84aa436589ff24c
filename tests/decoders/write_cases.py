"""Writes tests/decoders/stored: small exports, and what ONNX Runtime gives for some steps of each.

In NAME.npz, the inputs of step N other than the caches are "N/input". "N/logits" has zeros where
"N/real" does, at the padding of a prompt. "empty/NAME" is what that cache starts as.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

from exports import SIZES, VOCABULARY, by_genai, by_optimum, by_torch, network, t5_by_optimum
from harness.running import Array, Feeds
from peers.ort_peer import make_session

STORED = Path(__file__).with_name("stored")
PROMPT_LENGTHS = np.array([7, 4])
STEPS = 5
EXPORTS: dict[str, Callable[[Path], onnx.ModelProto]] = {
    "genai_f32": lambda folder: by_genai("gemma2", folder, "fp32", "windowed_kv_cache=false"),
    "genai_sliding": lambda folder: by_genai("gemma2", folder, "fp32"),
    "genai_f16": lambda folder: by_genai("llama", folder, "fp16"),
    "genai_int4": lambda folder: by_genai("qwen3", folder, "int4"),
    "optimum_merged": lambda folder: by_optimum("llama", folder),
    "torch_opset18": lambda folder: by_torch(network("llama"), folder, 18),
    "torch_opset23": lambda folder: by_torch(network("qwen3"), folder, 23),
}


def _strip(graph: onnx.GraphProto) -> None:
    """Exporters note where each node came from, at length and with paths."""
    del graph.value_info[:]
    for each in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        each.ClearField("doc_string")
        each.ClearField("metadata_props")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _strip(attribute.g)


def _empty_cache(port: onnxruntime.NodeArg) -> Array:
    """One that slides has its size from the start, which is a little more than its window."""
    positions = 6 if port.shape[2] == "past_sliding_length" else 0
    shape = (len(PROMPT_LENGTHS), SIZES["num_key_value_heads"], positions, SIZES["head_dim"])
    return np.zeros(shape, np.float16 if "float16" in port.type else np.float32)


def _steps(model: onnx.ModelProto) -> Feeds:
    session = make_session(model.SerializeToString(), threads=1, optimize=False)
    takes = {port.name: port for port in session.get_inputs()}
    gives = [port.name.replace("present", "past_key_values") for port in session.get_outputs()]
    caches = {name: _empty_cache(takes[name]) for name in gives[1:]}
    stored = {f"empty/{name}": values for name, values in caches.items()}
    real = np.arange(PROMPT_LENGTHS.max()) < PROMPT_LENGTHS[:, None]
    # GroupQueryAttention wants a prompt padded on the right, and a mask on the left.
    if not any(node.op_type == "GroupQueryAttention" for node in model.graph.node):
        real = real[:, ::-1]
    # ONNX Runtime refuses padding with a cache that slides.
    real = real | any(cache.size > 0 for cache in caches.values())
    mask, random = real, np.random.default_rng(0)
    for step in range(STEPS):
        offered = {
            "input_ids": random.integers(3, VOCABULARY, real.shape),
            "attention_mask": mask.astype(np.int64),
            "position_ids": np.maximum(mask.cumsum(1) - 1, 0)[:, -real.shape[1] :],
            "use_cache_branch": np.array([step > 0]),
        }
        feeds = {name: values for name, values in offered.items() if name in takes}
        caches = dict(zip(gives, session.run(None, feeds | caches), strict=True))
        feeds |= {"real": real, "logits": np.where(real[..., None], caches.pop("logits"), 0)}
        stored |= {f"{step}/{name}": values for name, values in feeds.items()}
        real = np.ones((len(real), 1), bool)
        mask = np.hstack([mask, real])
    return stored


def _write_t5(folder: Path) -> None:
    """With a "prompt", and the "reply" that transformers gives to it."""
    prompt = torch.tensor([[5, 17, 60, 33, 8]])
    reply = t5_by_optimum(folder).generate(prompt, max_new_tokens=12, eos_token_id=-1)[:, 1:]
    np.savez(STORED / "t5.npz", prompt=prompt.numpy(), reply=reply.numpy())
    for name, file in (("encoder", "encoder_model"), ("decoder", "decoder_model_merged")):
        model = onnx.load(folder / f"{file}.onnx")
        _strip(model.graph)
        onnx.save(model, STORED / f"t5_{name}.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*EXPORTS, "t5"], default=[*EXPORTS, "t5"])
    STORED.mkdir(exist_ok=True)
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            if name == "t5":
                _write_t5(Path(folder))
                continue
            model = EXPORTS[name](Path(folder))
        _strip(model.graph)
        onnx.save(model, STORED / f"{name}.onnx")
        np.savez(STORED / f"{name}.npz", allow_pickle=False, **_steps(model))


if __name__ == "__main__":
    main()
