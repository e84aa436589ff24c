"""Writes the node cases of the installed `onnx` into a folder, in the layout of `troupe verify`."""

import argparse
import json
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node
from onnx.backend.test.case.test_case import TestCase


def as_message(
    value: Any,  # noqa: ANN401
    kind: onnx.TypeProto,
) -> onnx.TensorProto | onnx.SequenceProto | onnx.OptionalProto:
    if kind.HasField("sequence_type"):
        return numpy_helper.from_list(value)
    if kind.HasField("optional_type"):
        return numpy_helper.from_optional(value)
    return value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(value)


def write_values(stem: Path, values: Iterable[Any], ports: Iterable[onnx.ValueInfoProto]) -> None:
    for index, (value, port) in enumerate(zip(values, ports, strict=False)):
        Path(f"{stem}_{index}.pb").write_bytes(as_message(value, port.type).SerializeToString())


def write_case(case: TestCase, folder: Path) -> None:
    assert case.model is not None and case.data_sets is not None
    for index, (inputs, outputs) in enumerate(case.data_sets):
        data = folder / f"test_data_set_{index}"
        data.mkdir(parents=True)
        write_values(data / "input", inputs, case.model.graph.input)
        write_values(data / "output", outputs, case.model.graph.output)
    onnx.save(case.model, folder / "model.onnx")
    (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    # Some cases overflow or divide by zero on purpose.
    warnings.simplefilter("ignore")
    for case in node.collect_testcases(op_type=""):
        write_case(case, folder / case.name)


if __name__ == "__main__":
    main()
