"""PyTorch's exports of the models in zoo_models.py."""

from collections.abc import Callable
from pathlib import Path

import timm
import torch
import torchvision
import transformers

from harness.running import Feeds
from workloads import networks
from workloads.exports import Axes, Part, Tensors, classes, detections, encoded, export


def _traced(samples: list[Feeds]) -> tuple[Tensors, Axes]:
    """The first sample, and each axis on which the last one differs."""
    first, last = samples[0], samples[-1]
    axes = {
        name: {
            axis: f"{name}_{axis}"
            for axis, size in enumerate(values.shape)
            if size != last[name].shape[axis]
        }
        for name, values in first.items()
    }
    return {name: torch.from_numpy(values) for name, values in first.items()}, axes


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
    export(networks.fit_statistics(model), *_traced(samples), path, dynamo)


def _decoded(model: torch.nn.Module, ids: torch.Tensor, states: torch.Tensor) -> object:
    memory = transformers.modeling_outputs.BaseModelOutput(last_hidden_state=states)
    # Without a mask, transformers looks for packed sequences with an operator that has no export.
    tokens = {"decoder_input_ids": ids, "decoder_attention_mask": torch.ones_like(ids)}
    return model(**tokens, encoder_outputs=memory, use_cache=False).logits


_PARTS: dict[str, Callable[..., object]] = {
    "classifier": classes,
    "detector": detections,
    "encoder": encoded,
    "decoder": _decoded,
}


def pretrained(repository: str, part: str, samples: list[Feeds], path: Path) -> None:
    kind = transformers.AutoConfig.from_pretrained(repository).architectures[0]
    model = getattr(transformers, kind).from_pretrained(repository)
    export(Part(model, _PARTS[part]), *_traced(samples), path)


def resnet18(samples: list[Feeds], path: Path) -> None:
    export(timm.create_model("resnet18.a1_in1k", pretrained=True), *_traced(samples), path)
