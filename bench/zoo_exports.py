"""PyTorch's exports of the models in zoo_models.py."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers

import networks
from running import Feeds

Call = Callable[..., Any]


class _Part(torch.nn.Module):  # type: ignore[misc]
    """Makes a module of `call(model, *inputs)`, which picks the arguments and the results."""

    def __init__(self, model: torch.nn.Module, call: Call) -> None:
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, *inputs: torch.Tensor) -> object:
        return self.call(self.model, *inputs)


def _export(model: torch.nn.Module, samples: list[Feeds], path: Path, dynamo: bool) -> None:
    """Traces the first sample, and leaves open each axis on which the last one differs."""
    first, last = samples[0], samples[-1]
    axes = {
        name: [axis for axis, size in enumerate(values.shape) if size != last[name].shape[axis]]
        for name, values in first.items()
    }
    options: dict[str, object]
    if dynamo:
        shapes = [dict.fromkeys(varying, torch.export.Dim.DYNAMIC) for varying in axes.values()]
        options = {"dynamic_shapes": shapes, "external_data": False, "verbose": False}
    else:
        options = {"dynamic_axes": {n: {a: f"{n}_{a}" for a in axes[n]} for n in axes}}
    inputs = tuple(torch.from_numpy(values) for values in first.values())
    torch.onnx.export(
        model.eval(), inputs, str(path), input_names=list(first), dynamo=dynamo, **options
    )


def architecture(name: str, samples: list[Feeds], path: Path, dynamo: bool) -> None:
    """`name` is torchvision/MODEL or timm/MODEL. The weights are seeded."""
    torch.manual_seed(0)
    library, _, variant = name.partition("/")
    if library == "timm":
        model = timm.create_model(variant)
    else:
        model = torchvision.models.get_model(variant, weights=None)
    with torch.no_grad():
        # A gain that starts at zero, or nearly, would hide the whole branch before it.
        for parameter in model.parameters():
            if parameter.abs().max() < 1e-3:
                parameter.normal_(std=0.1)
    _export(networks.fit_statistics(model), samples, path, dynamo)


def _classes(model: torch.nn.Module, images: torch.Tensor) -> object:
    return model(images).logits


def _detections(model: torch.nn.Module, images: torch.Tensor) -> object:
    found = model(pixel_values=images)
    return found.logits, found.pred_boxes


def _encoded(model: torch.nn.Module, *inputs: torch.Tensor) -> object:
    return model.get_encoder()(*inputs).last_hidden_state


def _decoded(model: torch.nn.Module, ids: torch.Tensor, encoded: torch.Tensor) -> object:
    memory = transformers.modeling_outputs.BaseModelOutput(last_hidden_state=encoded)
    # Without a mask, transformers looks for packed sequences with an operator that has no export.
    tokens = {"decoder_input_ids": ids, "decoder_attention_mask": torch.ones_like(ids)}
    return model(**tokens, encoder_outputs=memory, use_cache=False).logits


_PARTS: dict[str, Call] = {
    "classifier": _classes,
    "detector": _detections,
    "encoder": _encoded,
    "decoder": _decoded,
}


def pretrained(repository: str, part: str, samples: list[Feeds], path: Path) -> None:
    kind = transformers.AutoConfig.from_pretrained(repository).architectures[0]
    model = getattr(transformers, kind).from_pretrained(repository)
    _export(_Part(model, _PARTS[part]), samples, path, dynamo=False)


def resnet18(samples: list[Feeds], path: Path) -> None:
    _export(timm.create_model("resnet18.a1_in1k", pretrained=True), samples, path, dynamo=False)
