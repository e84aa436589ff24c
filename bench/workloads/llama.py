"""A Llama of transformers' in the form that onnxruntime-genai's builder gives it, in float32.

It serves a machine that lacks that builder. Troupe's `--weights int4` then makes it a 4-bit model.
"""

from pathlib import Path

import onnx
import tokenizers
import torch
import transformers

_START = """
  x0 = Gather(embed_tokens, input_ids)
  counts = ReduceSum <keepdims = 0> (attention_mask, axis)  ends = Sub(counts, one)
  last = Cast <to = 6> (ends)
  sizes = Shape(attention_mask)  size = Gather(sizes, one)  total = Cast <to = 6> (size)
"""
_LAYER = """
  a{n} = RMSNormalization <epsilon = {epsilon}> (x{n}, input_layernorm{n})
  qkv{n} = MatMul(a{n}, qkv_proj{n})
  b{n}, "present.{n}.key", "present.{n}.value" = com.microsoft.GroupQueryAttention
      <num_heads = {heads}, kv_num_heads = {groups}, do_rotary = 1>
      (qkv{n}, , , "past_key_values.{n}.key", "past_key_values.{n}.value", last, total, cos, sin)
  c{n} = MatMul(b{n}, o_proj{n})  d{n} = Add(x{n}, c{n})
  e{n} = RMSNormalization <epsilon = {epsilon}> (d{n}, post_attention_layernorm{n})
  gate{n} = MatMul(e{n}, gate_proj{n})  up{n} = MatMul(e{n}, up_proj{n})
  f{n} = Sigmoid(gate{n})  g{n} = Mul(gate{n}, f{n})  h{n} = Mul(g{n}, up{n})
  i{n} = MatMul(h{n}, down_proj{n})  x{next} = Add(d{n}, i{n})
"""
_END = """
  y = RMSNormalization <epsilon = {epsilon}> (x{n}, norm)
  head = Transpose(embed_tokens)  logits = MatMul(y, head)
"""


def _weights(network: transformers.LlamaForCausalLM) -> dict[str, torch.Tensor]:
    body = network.model
    angles = torch.outer(
        torch.arange(float(network.config.max_position_embeddings)), body.rotary_emb.inv_freq
    )
    weights = {"embed_tokens": body.embed_tokens.weight, "norm": body.norm.weight}
    weights |= {"cos": angles.cos(), "sin": angles.sin()}
    for number, layer in enumerate(body.layers):
        own = {name.split(".")[-2]: values for name, values in layer.named_parameters()}
        own["qkv_proj"] = torch.cat([own.pop(f"{part}_proj") for part in "qkv"])
        weights |= {f"{name}{number}": values.t() for name, values in own.items()}
    return weights


def save_decoder(network: transformers.LlamaForCausalLM, folder: Path) -> None:
    """Its output layer must be tied to its table. Each token's text is its number."""
    config = network.config
    count, groups = config.num_hidden_layers, config.num_key_value_heads
    sizes = {"epsilon": config.rms_norm_eps, "heads": config.num_attention_heads, "groups": groups}

    def caches(prefix: str) -> str:
        names = (f"{prefix}.{n}.{part}" for n in range(count) for part in ("key", "value"))
        return ", ".join(f'float[?, {groups}, ?, {config.head_dim}] "{name}"' for name in names)

    layers = "".join(_LAYER.format(n=n, next=n + 1, **sizes) for n in range(count))
    model = onnx.parser.parse_model(f"""
      <ir_version: 11, opset_import: ["" : 23, "com.microsoft" : 1]>
      decoder (int64[?, ?] input_ids, int64[?, ?] attention_mask, {caches("past_key_values")})
          => (float[?, ?, {config.vocab_size}] logits, {caches("present")})
          <int64 one = {{1}}, int64[1] axis = {{1}}>
          {{ {_START} {layers} {_END.format(n=count, **sizes)} }}""")
    for name, values in _weights(network).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.detach().numpy(), name))
    config.save_pretrained(folder)
    onnx.save(model, folder / "model.onnx")

    numbers = {str(number): number for number in range(config.vocab_size)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(numbers, unk_token="0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
