"""Writes FOLDER/model.onnx from FOLDER/source. It needs optimum's older transformers."""

import sys
from pathlib import Path

import transformers
from optimum.exporters.onnx import export
from optimum.exporters.onnx.model_configs import LlamaOnnxConfig
from optimum.onnx import merge_decoders

folder = Path(sys.argv[1])
for name, has_past in (("first.onnx", False), ("later.onnx", True)):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "source")
    config = LlamaOnnxConfig(
        model.config, "text-generation", use_past=True, use_past_in_inputs=has_past
    )
    export(model, config, folder / name, disable_dynamic_axes_fix=True)
merge_decoders(folder / "first.onnx", folder / "later.onnx", save_path=folder / "model.onnx")
