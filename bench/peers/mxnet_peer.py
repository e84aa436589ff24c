"""Runs in an environment that has MXNet, and writes what that gives into a folder.

Each case is a folder with a checkpoint, `inputs.npz` and `expected.npz`.
"""

import argparse
import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import mxnet as mx
import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[np.generic]]

# The input of each real checkpoint: its shape, and the range of its pixels.
CHECKPOINTS = {
    "linreg/model": ((1, 2), 0, 4),
    "mtcnn/det1": ((1, 3, 51, 64), -1, 1),
    "mtcnn/det2": ((1, 3, 24, 24), -1, 1),
    "mobileface/MobileFace_Identification_V1": ((1, 1, 100, 100), -1, 1),
    "mobileface/MobileFace_Identification_V3": ((1, 3, 112, 112), 0, 255),
    "lffd/plate_small": ((1, 3, 480, 640), 0, 255),
    "graphs/resnet18_v1": ((1, 3, 224, 224), -1, 1),
    "graphs/squeezenet1.0": ((1, 3, 224, 224), -1, 1),
    "graphs/lstm_ptb": ((5, 3), 0, 9999),
}
RANDOM = np.random.default_rng(1)


def bound(symbol: mx.sym.Symbol, inputs: Arrays, weights: Arrays) -> mx.executor.Executor:
    """Weights that are not given are drawn, and added to `weights`."""
    names, states = symbol.list_arguments(), symbol.list_auxiliary_states()
    values = inputs | weights
    if "lstm_parameters" in names:
        # MXNet cannot work out the shape of this model's labels.
        values["softmax_label"] = np.zeros_like(inputs["data"])
    if not set(names + states) <= set(values):
        shapes, _, of_states = symbol.infer_shape(**{k: v.shape for k, v in values.items()})
        for name, shape in zip(names + states, shapes + of_states, strict=True):
            if name in values:
                continue
            spread = np.sqrt(3 / np.prod(shape[1:])) if len(shape) > 1 else 0.3
            low, high = (0.5, 1.5) if name.endswith(("var", "gamma")) else (-spread, spread)
            values[name] = RANDOM.uniform(low, high, shape).astype(np.float32)
            if not name.endswith("label"):
                weights[name] = values[name]
    arrays = {name: mx.nd.array(value, dtype=value.dtype) for name, value in values.items()}
    arguments, auxiliary = ({name: arrays[name] for name in each} for each in (names, states))
    return symbol.bind(mx.cpu(), arguments, grad_req="null", aux_states=auxiliary)


def write_case(folder: Path, symbol: mx.sym.Symbol, inputs: Arrays, weights: Arrays) -> None:
    folder.mkdir()
    outputs = bound(symbol, inputs, weights).forward()
    symbol.save(str(folder / "model-symbol.json"))
    stored = {f"arg:{name}": mx.nd.array(value) for name, value in weights.items()}
    mx.nd.save(str(folder / "model-0000.params"), stored)
    np.savez_compressed(folder / "inputs.npz", **inputs)  # type: ignore[arg-type]
    np.savez(folder / "expected.npz", *(output.asnumpy() for output in outputs))


def real_cases(checkpoints: Path) -> Iterator[tuple[Path, Path | None, Arrays]]:
    for name, (shape, low, high) in CHECKPOINTS.items():
        params = next(checkpoints.glob(f"{name}-*.params"), None)
        data = RANDOM.uniform(low, high, shape).astype(np.float32)
        yield checkpoints / f"{name}-symbol.json", params, {"data": data}
    legacy = checkpoints / "legacy/save_000800.json"
    yield legacy, None, {"data": RANDOM.uniform(-1, 1, (1, 200)).astype(np.float32)}


def stored_weights(params: Path | None, symbol: mx.sym.Symbol) -> Arrays:
    stored = mx.nd.load(str(params)) if params and params.stat().st_size > 32 else {}
    return {k[4:]: v.asnumpy() for k, v in stored.items() if k[4:] in symbol.list_inputs()}


def write_checkpoints(folder: Path, checkpoints: Path) -> None:
    for path, params, inputs in real_cases(checkpoints):
        symbol = mx.sym.load(str(path))
        case = folder / f"real-{path.stem.removesuffix('-symbol')}"
        write_case(case, symbol, inputs, stored_weights(params, symbol))
        # Troupe is to read the files as they are, and not as this version writes them.
        (case / "model-symbol.json").write_bytes(path.read_bytes())
        if params:
            (case / "model-0000.params").write_bytes(params.read_bytes())


def time_case(folder: Path, runs: int) -> None:
    symbol = mx.sym.load(str(folder / "model-symbol.json"))
    inputs = dict(np.load(folder / "inputs.npz"))
    executor = bound(symbol, inputs, stored_weights(folder / "model-0000.params", symbol))
    times = []
    for _ in range(3 + runs):
        start = time.perf_counter()
        for output in executor.forward():
            output.wait_to_read()
        times.append(1000 * (time.perf_counter() - start))
    print(json.dumps({"p50_ms": statistics.median(times[3:])}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--checkpoints", type=Path, help="write a case for each of these")
    task.add_argument("--runs", type=int, help="time the case in the folder")
    arguments = parser.parse_args()
    if arguments.runs:
        time_case(arguments.folder, arguments.runs)
    else:
        write_checkpoints(arguments.folder, arguments.checkpoints)


if __name__ == "__main__":
    main()
