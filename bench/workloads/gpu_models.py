"""The models that are checked and timed on a GPU. None of them needs a download."""

from pathlib import Path

import numpy as np

from harness.running import Feeds
from workloads import llama, networks, synthetic
from workloads.catalog import MODELS, SEEDED_BERT, SEEDED_RESNET, cached, normal

ON_GPU = "--device=cuda"
NETWORKS = (
    (SEEDED_RESNET, networks.resnet50),
    (MODELS["mobilenetv2"], networks.mobilenetv2),
    (SEEDED_BERT, networks.bert_base),
)
LOOP_FEEDS: Feeds = {"x": normal(1, synthetic.TANH_WIDTH), "limit": np.array(250, np.float32)}


def tanh_loop() -> Path:
    return cached("tanh-loop.onnx", synthetic.tanh_loop)


def seeded_smollm2() -> Path:
    return cached("seeded-smollm2", lambda folder: llama.save_decoder(networks.smollm2(), folder))
