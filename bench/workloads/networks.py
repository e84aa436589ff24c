"""Architectures with seeded weights, for a machine that can download nothing."""

from pathlib import Path

import tokenizers
import torch
import transformers


def fit_statistics(model: torch.nn.Module) -> torch.nn.Module:
    """Fits an image model's BatchNorm layers to its weights, so that no activation dies out."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.uniform_(layer.bias, 0.0, 1.0)
    with torch.no_grad():
        model.train()(torch.randn(8, 3, 224, 224))
    return model.eval()


def resnet50() -> torch.nn.Module:
    torch.manual_seed(0)
    config = transformers.ResNetConfig(num_labels=1000)
    return fit_statistics(transformers.ResNetForImageClassification(config))


def from_torchvision(name: str, **options: object) -> torch.nn.Module:
    import torchvision  # Few models need it.

    torch.manual_seed(0)
    return fit_statistics(torchvision.models.get_model(name, **options))


def mobilenetv2() -> torch.nn.Module:
    return from_torchvision("mobilenet_v2")


class Encoder(torch.nn.Module):  # type: ignore[misc]
    """BertModel takes its arguments by name, and the exporter would pass them all by position."""

    def __init__(self, bert: torch.nn.Module) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids=ids, attention_mask=mask).last_hidden_state


def bert_base() -> torch.nn.Module:
    torch.manual_seed(0)
    return Encoder(
        transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    ).eval()


def smollm2() -> transformers.LlamaForCausalLM:
    """The sizes of SmolLM2-135M, with no token that ends the text."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        eos_token_id=None,
    )
    return transformers.LlamaForCausalLM(config).eval()


def save_gpt2(folder: Path) -> None:
    """The layers of distilgpt2, with a token for each byte and none that ends the text."""
    torch.manual_seed(0)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    # With the usual small weights it would say one token again and again.
    config = transformers.GPT2Config(
        n_layer=6, vocab_size=len(alphabet), initializer_range=0.06, tie_word_embeddings=True
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    numbers = {text: at for at, text in enumerate(alphabet)}
    tokenizers.ByteLevelBPETokenizer(numbers, []).save(str(folder / "tokenizer.json"))
