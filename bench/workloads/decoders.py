"""A language model from Hugging Face, as onnxruntime-genai and llama.cpp each want it."""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pydoc_data.topics import topics
from typing import TYPE_CHECKING

import numpy as np

from harness.running import Array
from workloads.catalog import cached

if TYPE_CHECKING:
    import transformers


@dataclass(frozen=True)
class Decoder:
    """`repository` must hold a model of Llama's architecture."""

    repository: str

    @property
    def name(self) -> str:
        return self.repository.rpartition("/")[2]

    def exported(self, precision: str) -> Path:
        """The folder that onnxruntime-genai's builder writes."""

        def write(folder: Path) -> None:
            builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
            places = ["-m", self.repository, "-o", str(folder), "-c", str(folder / "cache")]
            options = ["-p", precision, "--extra_options", "hf_token=false"]
            subprocess.run([*builder, *places, *options], check=True, stdout=sys.stderr)

        return cached(f"{self.name}-{precision}.genai", write)

    @cached_property
    def head_size(self) -> int:
        settings = json.loads((self.exported("int4") / "genai_config.json").read_text())
        return int(settings["model"]["decoder"]["head_size"])

    def network(self) -> "transformers.PreTrainedModel":
        import torch
        import transformers

        return transformers.AutoModelForCausalLM.from_pretrained(
            self.repository, dtype=torch.float32
        )

    def text(self, count: int) -> Array:
        """The first tokens of some pages of Python's manual, as a batch of one."""
        import tokenizers

        tokeniser = tokenizers.Tokenizer.from_file(str(self.exported("int4") / "tokenizer.json"))
        pages = "\n".join(topics[name] for name in ("execmodel", "objects", "types"))
        return np.array([tokeniser.encode(pages).ids[:count]], np.int64)

    def in_q4_0(self) -> Path:
        """Every matrix is Q4_0, the table of words too, which is llama.cpp's fastest form."""
        return cached(f"{self.name}-q4_0.gguf", self._write_gguf)

    def _write_gguf(self, path: Path) -> None:
        import gguf

        network = self.network()
        config = network.config
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_context_length(config.max_position_embeddings)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_block_count(config.num_hidden_layers)
        writer.add_head_count(config.num_attention_heads)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
        writer.add_vocab_size(config.vocab_size)
        writer.add_tokenizer_model("none")
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
        q4_0 = gguf.GGMLQuantizationType.Q4_0
        for name, parameter in network.named_parameters():
            weights = parameter.detach().numpy()
            if "q_proj" in name or "k_proj" in name:
                # llama.cpp rotates neighbours, where transformers rotates halves.
                halves = weights.reshape(-1, 2, self.head_size // 2, weights.shape[1])
                weights = halves.swapaxes(1, 2).reshape(weights.shape)
            own_name = names.get_name(name, try_suffixes=(".weight",))
            if weights.ndim == 2:
                writer.add_tensor(own_name, gguf.quants.quantize(weights, q4_0), raw_dtype=q4_0)
            else:
                writer.add_tensor(own_name, weights)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
