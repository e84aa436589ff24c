"""Exports of PyTorch models, with every dimension that can vary left open."""

from pathlib import Path

import torch
import transformers

import networks


def _export(
    model: torch.nn.Module, inputs: dict[str, torch.Tensor], axes: dict[int, str], path: Path
) -> None:
    # Opset 14 spells out LayerNorm and GELU, and without constant folding BatchNorm stays a node
    # of its own. Both runtimes then have to find those fusions themselves.
    torch.onnx.export(
        model.eval(),
        tuple(inputs.values()),
        str(path),
        input_names=list(inputs),
        dynamic_axes=dict.fromkeys(inputs, axes),
        opset_version=14,
        do_constant_folding=False,
        dynamo=False,
    )


def _export_image_model(model: torch.nn.Module, path: Path) -> None:
    images = {"images": torch.zeros(1, 3, 224, 224)}
    _export(model, images, {0: "batch", 2: "height", 3: "width"}, path)


def _export_text_model(model: torch.nn.Module, path: Path) -> None:
    mask = torch.ones(2, 8, dtype=torch.int64).tril(5)
    tokens = {"input_ids": torch.ones_like(mask), "attention_mask": mask}
    _export(model, tokens, {0: "batch", 1: "sequence"}, path)


def distilbert(path: Path) -> None:
    model = transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
    _export_text_model(model, path)


def resnet50(path: Path) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    _export_image_model(model, path)


def mobilenetv2(path: Path) -> None:
    import torchvision  # No other model needs it.

    torch.manual_seed(0)
    _export_image_model(networks.fit_statistics(torchvision.models.mobilenet_v2()), path)


def seeded_resnet50(path: Path) -> None:
    _export_image_model(networks.resnet50(), path)


def seeded_bert_base(path: Path) -> None:
    _export_text_model(networks.bert_base(), path)
