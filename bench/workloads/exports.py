"""Exports of PyTorch models, with every dimension that can vary left open."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from workloads import networks

Tensors = dict[str, torch.Tensor]
# For each input, the names of the axes that stay open.
Axes = dict[str, dict[int, str]]

# Opset 14 spells out LayerNorm and GELU, and without constant folding BatchNorm stays a node of its
# own. Each runtime then has to find those fusions itself.
_SPELLED_OUT: dict[str, Any] = {"opset_version": 14, "do_constant_folding": False}
# LayerNorm is one node, and constants are folded, as in most published transformers.
_AS_PUBLISHED: dict[str, Any] = {"opset_version": 17}

_TEXT_AXES = {0: "batch", 1: "sequence"}
_IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}


class Part(torch.nn.Module):  # type: ignore[misc]
    """Makes a module of `call(model, *inputs)`, which picks the arguments and the results."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., object]) -> None:
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, *inputs: torch.Tensor) -> object:
        return self.call(self.model, *inputs)


def classes(model: torch.nn.Module, images: torch.Tensor) -> object:
    return model(images).logits


def detections(model: torch.nn.Module, images: torch.Tensor) -> object:
    found = model(pixel_values=images)
    return found.logits, found.pred_boxes


def encoded(model: torch.nn.Module, *inputs: torch.Tensor) -> object:
    return model.get_encoder()(*inputs).last_hidden_state


def export(
    model: torch.nn.Module,
    inputs: Tensors,
    axes: Axes,
    path: Path,
    dynamo: bool = False,
    **options: object,
) -> None:
    """Traces `model` on `inputs`. The options go to PyTorch's exporter."""
    if dynamo:
        shapes = [dict.fromkeys(axes[name], torch.export.Dim.DYNAMIC) for name in inputs]
        options |= {"dynamic_shapes": shapes, "external_data": False, "verbose": False}
    else:
        options |= {"dynamic_axes": axes}
    arguments = tuple(inputs.values())
    torch.onnx.export(
        model.eval(), arguments, str(path), input_names=list(inputs), dynamo=dynamo, **options
    )


def _export_image_model(model: torch.nn.Module, path: Path) -> None:
    images = {"images": torch.zeros(1, 3, 224, 224)}
    export(model, images, {"images": _IMAGE_AXES}, path, **_SPELLED_OUT)


def _export_text_model(model: torch.nn.Module, path: Path, options: dict[str, Any]) -> None:
    mask = torch.ones(2, 8, dtype=torch.int64).tril(5)
    tokens = {"input_ids": torch.ones_like(mask), "attention_mask": mask}
    export(model, tokens, dict.fromkeys(tokens, _TEXT_AXES), path, **options)


def _export_from_torchvision(name: str, path: Path, **options: object) -> None:
    _export_image_model(networks.from_torchvision(name, **options), path)


def distilbert(path: Path) -> None:
    model = transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
    _export_text_model(model, path, _SPELLED_OUT)


def bert_base(path: Path) -> None:
    name = "google-bert/bert-base-uncased"
    model = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)
    _export_text_model(networks.Encoder(model), path, _AS_PUBLISHED)


def resnet50(path: Path) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    _export_image_model(model, path)


def mobilenetv2(path: Path) -> None:
    _export_from_torchvision("mobilenet_v2", path)


def efficientnet_b0(path: Path) -> None:
    _export_from_torchvision("efficientnet_b0", path)


def vit_base(path: Path) -> None:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    images = {"images": torch.zeros(2, 3, 224, 224)}
    export(Part(model, classes), images, {"images": {0: "batch"}}, path, **_AS_PUBLISHED)


def densenet169(path: Path) -> None:
    _export_from_torchvision("densenet169", path)


def squeezenet(path: Path) -> None:
    _export_from_torchvision("squeezenet1_1", path)


def lraspp(path: Path) -> None:
    _export_from_torchvision("lraspp_mobilenet_v3_large", path, weights_backbone=None)


def detr(path: Path) -> None:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    images = {"images": torch.zeros(2, 3, 256, 320)}
    export(Part(model, detections), images, {"images": _IMAGE_AXES}, path, **_AS_PUBLISHED)


def _export_whisper_encoder(size: str, path: Path) -> None:
    model = transformers.WhisperModel.from_pretrained(f"openai/whisper-{size}")
    features = {"features": torch.zeros(2, 80, 3000)}
    export(Part(model, encoded), features, {"features": {0: "batch"}}, path, **_AS_PUBLISHED)


def whisper_tiny(path: Path) -> None:
    _export_whisper_encoder("tiny", path)


def whisper_base(path: Path) -> None:
    _export_whisper_encoder("base", path)


def _decoding_step(
    model: torch.nn.Module,
    ids: torch.Tensor,
    mask: torch.Tensor,
    positions: torch.Tensor,
    *past: torch.Tensor,
) -> object:
    cache = transformers.DynamicCache(config=model.config)
    for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
        # `update` would put a Concat with an empty tensor into the graph.
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values
    step = model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
    return step.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def distilgpt2(path: Path) -> None:
    """One step of decoding, with the inputs and outputs that Hugging Face Optimum gives it."""
    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    config = model.config
    parts = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    past_shape = (2, config.n_head, 5, config.n_embd // config.n_head)
    past = {f"past_key_values.{part}": torch.zeros(past_shape) for part in parts}
    present = [f"present.{part}" for part in parts]
    tokens = {
        "input_ids": torch.ones(2, 3, dtype=torch.int64),
        "attention_mask": torch.ones(2, 8, dtype=torch.int64).triu(),
        "position_ids": torch.arange(5, 8).repeat(2, 1),
    }
    axes = (
        dict.fromkeys(["input_ids", "position_ids", "logits"], _TEXT_AXES)
        | {"attention_mask": {0: "batch", 1: "total"}}
        | {name: {0: "batch", 2: "past"} for name in past}
        | {name: {0: "batch", 2: "total"} for name in present}
    )
    step, outputs = Part(model, _decoding_step), ["logits", *present]
    export(step, tokens | past, axes, path, output_names=outputs, **_AS_PUBLISHED)


def seeded_resnet50(path: Path) -> None:
    _export_image_model(networks.resnet50(), path)


def seeded_bert_base(path: Path) -> None:
    _export_text_model(networks.bert_base(), path, _SPELLED_OUT)
