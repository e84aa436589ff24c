"""What bench/programs/training_steps.cpp does, in PyTorch, from the weights that it has written."""

import argparse
import json
import re
import statistics
import time
from pathlib import Path

import numpy as np
import torch

Tensors = dict[str, torch.Tensor]
functional = torch.nn.functional


def cnn(weights: Tensors, batch: Tensors) -> torch.Tensor:
    x = batch["images"]
    for layer in ("conv1", "conv2"):
        x = functional.conv2d(x, weights[f"{layer}.weight"], weights[f"{layer}.bias"], padding=1)
        x = functional.max_pool2d(x.relu_(), 2)
    x = torch.addmm(weights["hidden.bias"], x.flatten(1), weights["hidden.weight"]).relu_()
    scores = torch.addmm(weights["head.bias"], x, weights["head.weight"])
    return functional.cross_entropy(scores, batch["labels"])


def lstm(weights: Tensors, batch: Tensors) -> torch.Tensor:
    h, c = batch["h"], batch["c"]
    states = []
    for x in functional.embedding(batch["characters"], weights["input.weight"]).unbind():
        gates = x + torch.addmm(weights["recurrent.bias"], h, weights["recurrent.weight"])
        write, keep, candidate, show = gates.chunk(4, 1)
        c = write.sigmoid() * candidate.tanh() + keep.sigmoid() * c
        h = show.sigmoid() * c.tanh()
        states.append(h)
    scores = torch.addmm(weights["head.bias"], torch.cat(states), weights["head.weight"])
    return functional.cross_entropy(scores, batch["labels"].flatten())


def megabytes(label: str) -> float:
    (kilobytes,) = re.findall(rf"{label}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=["cnn", "lstm"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--channels-last", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)

    files = {path.stem: torch.from_numpy(np.load(path)) for path in arguments.folder.glob("*.npy")}
    inputs = {name: values for name, values in files.items() if "." not in name}
    weights = {name: values for name, values in files.items() if "." in name}
    for name, values in weights.items():
        if arguments.channels_last and values.dim() == 4:
            weights[name] = values.to(memory_format=torch.channels_last)
        weights[name].requires_grad_()
    optimizer = torch.optim.Adam(weights.values(), fused=True)
    network = cnn if arguments.network == "cnn" else lstm

    before = megabytes("VmRSS")
    losses, times = [], []
    for step in range(arguments.runs):
        batch = {name: values[step % len(values)] for name, values in inputs.items()}
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = network(weights, batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        times.append(1000 * (time.perf_counter() - start))
    peak = megabytes("VmHWM")
    figures = {"p50_ms": statistics.median(times), "peak_rss_mb": peak, "growth_mb": peak - before}
    print(json.dumps(figures | {"losses": losses}))


if __name__ == "__main__":
    main()
