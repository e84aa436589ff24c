"""PyTorch's fastest ways to run a model on a GPU, and a timer for them.

Without a GPU the same code runs on the CPU, which only rehearses it.
"""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import onnx
import torch

from harness.running import Feeds

Run = Callable[[], object]

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
WARM_UP = 5 if HAS_GPU else 0


def median_ms(run: Run, runs: int) -> float:
    """As `troupe bench --resident` does, it waits for each run and copies nothing."""
    latencies = []
    with torch.no_grad():
        for _ in range(WARM_UP + runs):
            start = time.perf_counter()
            run()
            if HAS_GPU:
                torch.cuda.synchronize()
            latencies.append(1000 * (time.perf_counter() - start))
    return statistics.median(latencies[WARM_UP:])


def _as_cuda_graph(run: Run) -> Run:
    if not HAS_GPU:
        return run
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        median_ms(run, 1)  # Nothing may be chosen or loaded while it is being captured.
    with torch.no_grad(), torch.cuda.graph(graph):
        run()
    # The graph does not keep the weights and the inputs alive.
    return lambda: (graph.replay(), run)


def fastest_forms(model: torch.nn.Module, feeds: Feeds) -> list[Run]:
    """The model in f16 and channels-last, as a CUDA graph and through `torch.compile`."""
    torch.backends.cudnn.benchmark = True
    model = model.to(DEVICE, torch.float16, memory_format=torch.channels_last)
    inputs = [torch.from_numpy(values).to(DEVICE) for values in feeds.values()]
    if inputs[0].is_floating_point():
        inputs = [inputs[0].to(torch.float16, memory_format=torch.channels_last)]
    compiled = torch.compile(model, mode="reduce-overhead", dynamic=False)
    return [_as_cuda_graph(lambda: model(*inputs)), lambda: compiled(*inputs)]


def tanh_loop(model: Path, feeds: Feeds) -> Callable[[], int]:
    """`synthetic.tanh_loop` as a Python loop, which gives the number of its iterations."""
    weights = {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)).to(DEVICE)
        for tensor in onnx.load(model).graph.initializer
    }
    x, limit = (torch.from_numpy(feeds[name]).to(DEVICE) for name in ("x", "limit"))

    def run() -> int:
        state, total, iterations = x, weights["zero"], 0
        while total < limit:
            state = torch.addmm(weights["B"], state, weights["W"]).tanh()
            total = total + state.square().sum()
            iterations += 1
        return iterations

    return run


def decoded_per_second(model: torch.nn.Module, prompt: int, count: int) -> float:
    """Greedy tokens of an eager decoder, each of which the host gets as soon as it is chosen."""
    ids = torch.arange(prompt, device=DEVICE)[None]
    cache, times = None, []
    with torch.no_grad():
        for _ in range(count):
            step = model(input_ids=ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
            cache, ids = step.past_key_values, step.logits.argmax(-1)
            ids.item()
            times.append(time.perf_counter())
    return (count - 1) / (times[-1] - times[0])
