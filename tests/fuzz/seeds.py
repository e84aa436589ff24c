"""Writes small, valid files of one format into a folder, for a fuzzer to start from."""

import argparse
import gzip
import io
import json
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, TensorProto, helper, numpy_helper
from onnx.backend.test.loader import DATA_DIR

Array = NDArray[np.generic]
Seeds = Iterator[bytes]


def counting(dtype: str, *shape: int) -> Array:
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def npy() -> Seeds:
    arrays = [counting(dtype, 2, 3) for dtype in ("<f4", ">f8", "<i8", "u1", "?", ">c8", "<f2")]
    arrays += [counting(">i2", 2, 1, 3).T, counting("<f4"), counting("<i4", 0, 4)]
    arrays += [np.array(["Zoë", ""], dtype) for dtype in ("<U4", ">U3")] + [counting("S2", 3)]
    for index, array in enumerate(arrays):
        file = io.BytesIO()
        np.lib.format.write_array(file, array, version=(index % 3 + 1, 0))
        yield file.getvalue()


def npz() -> Seeds:
    for save in (np.savez, np.savez_compressed):
        for other in (counting("?", 3), counting(">f8", 2, 3).T, np.zeros(500, "u1")):
            file = io.BytesIO()
            save(file, a=counting("<f4", 2, 2), b=other)
            yield file.getvalue()


def safetensors() -> Seeds:
    for dtype, width in (("F32", 4), ("BOOL", 1), ("BF16", 2), ("I64", 8), ("F8_E4M3", 1)):
        header = {
            "a": {"dtype": dtype, "shape": [2, 3], "data_offsets": [0, 6 * width]},
            "b": {"dtype": "U8", "shape": [], "data_offsets": [6 * width, 6 * width + 1]},
            "c": {"dtype": "F64", "shape": [0, 7], "data_offsets": [0, 0]},
            "__metadata__": {"format": "pt"},
        }
        text = json.dumps(header).encode()
        yield struct.pack("<Q", len(text)) + text + bytes(range(6 * width + 1))


def params() -> Seeds:
    version_1, version_2, version_3 = (struct.pack("<I", 0xF993FAC8 + n) for n in range(3))

    def dims(shape: Sequence[int], code: str = "q") -> bytes:
        return struct.pack(f"<i{len(shape)}{code}", len(shape), *shape)

    def dense(start: bytes, *shape: int) -> bytes:
        head = start + dims(shape, "q" if start else "I")
        return head + struct.pack("<3i", 1, 0, 0) + counting("<f4", *shape).tobytes()

    def sparse(shape: Sequence[int], data: Array, *indices: Sequence[int]) -> bytes:
        record = version_2 + struct.pack("<i", len(indices)) + dims(data.shape) + dims(shape)
        record += struct.pack("<3i", 1, 0, 0)
        record += b"".join(struct.pack("<i", 6) + dims([len(each)]) for each in indices)
        parts = [data, *(np.array(each, "<i8") for each in indices)]
        return record + b"".join(part.tobytes() for part in parts)

    def file(records: Sequence[bytes], names: Sequence[str]) -> bytes:
        labels = b"".join(struct.pack("<Q", len(name)) + name.encode() for name in names)
        head = struct.pack("<3Q", 0x112, 0, len(records))
        return head + b"".join(records) + struct.pack("<Q", len(names)) + labels

    for record in (
        dense(b"", 2, 3),
        dense(version_1, 4),
        dense(version_2 + bytes(4), 1, 2),
        dense(version_3 + bytes(4)),
        sparse([4, 2], counting("<f4", 2, 2), [1, 3]),
        sparse([2, 3], counting("<f4", 3), [0, 1, 3], [2, 0, 1]),
        sparse([2, 3], counting("<f4", 0), [], []),
    ):
        yield file([record], [])
        yield file([record, record], ["arg:a", "aux:b"])
    for gates in ([""], ["_r", "_z", "_o"], ["_i", "_f", "_c", "_o"]):
        names = [
            f"{layer}_{side}{gate}_{kind}"
            for layer in ("l0", "r0")
            for side in ("i2h", "h2h")
            for gate in gates
            for kind in ("weight", "bias")
        ]
        yield file([dense(b"", 1)] * len(names), names)


def symbol() -> Seeds:
    def node(op: str, *inputs: int, **more: object) -> dict[str, Any]:
        return {"op": op, "name": op, "inputs": [[each, 0, 0] for each in inputs], **more}

    def graph(*nodes: dict[str, Any]) -> dict[str, Any]:
        return {"nodes": [node("null", attrs={"__shape__": "(1,)"}), *nodes], "heads": [[1, 0]]}

    inner = graph(node("relu", 0))
    for whole in (
        graph(node("BatchNorm", 0, 0, 0, param={"eps": "1"}, attr={"note": "", "lr_mult": "2"})),
        graph(node("argmax", 0, attr={"axis": "-1"})),
        graph(node("_foreach", 0, subgraphs=[graph(node("_cond", 0, subgraphs=[inner, inner]))])),
    ):
        yield json.dumps(whole).encode()
        yield json.dumps(whole | {"attrs": {"mxnet_version": ["int", 10901]}}).encode()


def onnx() -> Seeds:
    def graph(weight: TensorProto, **bodies: Any) -> GraphProto:  # noqa: ANN401
        nodes = [helper.make_node("Relu", ["t"], ["y"])]
        nodes += [helper.make_node("If", ["x", "w"], ["t"], alpha=0.5, axes=[1], **bodies)]
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 2]) for name in "xy")
        return helper.make_graph(nodes, "g", [x], [y], [weight])

    raw = numpy_helper.from_array(counting("<f4", 2, 2), "w")
    listed = helper.make_tensor("w", TensorProto.INT64, [2], [1, -2])
    external = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2])
    external.data_location = TensorProto.EXTERNAL
    # The harness calls the model "input", so that file is sure to be there.
    for key, value in (("location", "input"), ("offset", "4"), ("length", "8")):
        external.external_data.add(key=key, value=value)
    for weight in (raw, listed, external):
        nested = graph(raw, then_branch=graph(weight, body=graph(raw)), else_branch=graph(listed))
        for whole in (graph(weight), nested):
            yield helper.make_model(whole).SerializeToString()


def graph() -> Seeds:
    """ONNX's cases, as the troupe command converts them: one for each start of a name."""
    command = Path(__file__).resolve().parents[2] / "build" / "bin" / "troupe"
    cases = {case.name.split("_")[1]: case for case in sorted(Path(DATA_DIR, "node").iterdir())}
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "graph")
        for case in cases.values():
            converting: list[str | Path] = [command, "convert", case / "model.onnx", saved]
            if subprocess.run(converting, capture_output=True, check=False).returncode == 0:
                yield saved.read_bytes()


def tokenizer() -> Seeds:
    tokens = ["?", "a", "b", "ab", "▁", "##b", "<0xC3>"]
    numbers = {token: at for at, token in enumerate(tokens)}
    pieces = {"unk_token": "?", "continuing_subword_prefix": "##", "max_input_chars_per_word": 9}
    models: list[dict[str, object]] = [
        {"vocab": numbers, "merges": ["a b"], "unk_token": "?", "byte_fallback": True},
        {"vocab": numbers, **pieces},
        {"vocab": [[token, -1.5] for token in tokens], "unk_id": 0},
    ]
    replace = {"type": "Replace", "pattern": {"Regex": " +"}, "content": "▁"}
    metaspace = {"type": "Metaspace", "replacement": "▁"}
    steps = [
        ({"type": "BertNormalizer"}, {"type": "ByteLevel"}, {"type": "ByteLevel"}),
        ({"type": "Precompiled", "precompiled_charsmap": "BAAAAAAAAABhAA=="}, metaspace, metaspace),
        (
            {"type": "Sequence", "normalizers": [{"type": "NFKC"}, replace]},
            {"type": "Split", "pattern": {"Regex": "a*"}, "behavior": "MergedWithNext"},
            {"type": "Sequence", "decoders": [replace, {"type": "ByteFallback"}]},
        ),
    ]
    common = {
        "added_tokens": [{"id": 7, "content": "<s>", "lstrip": True, "single_word": True}],
        "post_processor": {"type": "BertProcessing", "cls": ["?", 0], "sep": ["?", 0]},
        "truncation": {"max_length": 20, "direction": "Left"},
    }
    for model in models:
        for parts in steps:
            named = dict(zip(("normalizer", "pre_tokenizer", "decoder"), parts, strict=True))
            yield json.dumps({"model": model, **named, **common}).encode()


def template() -> Seeds:
    yield b"""{%- for m in messages if m.role != 'x' -%} {# a #}
    {{ bos_token + m['content'] | trim ~ loop.index0 % 2 }}{% if loop.last %}{% break %}{% endif %}
    {%+ else %}-{% endfor %}"""
    yield rb"""{% set n = namespace(a=[1, 2.5], b={'k': (none,)}) %}{% set n.a = n.a[::-1] * 2 %}
    {{ n.b | tojson(indent=2) }} {{ '\x41\u00e9\n{}'.format(n.a) if n is defined else -1 // 2 }}"""
    yield b"""{% macro f(a, b=1) %}{{ f(a[1:]) if a else b }}{% endmacro %}{% set x | upper %}
    {{ f('a b'.split(' ', 1)) }}{% endset %}
    {% filter indent(2) %}{{ x | safe + '<' }}{% endfilter %}"""
    yield b"""{% for k, v in tools[0] | dictsort %}{{ v.get('a', 1) in range(1, 9, 2) }}{% endfor %}
    {{ messages | selectattr('role', 'eq', 'user') | map(attribute='content') | sort | join(',') }}
    {{ ['1'] | map('int') | unique | sum }}{{ strftime_now('%Y').replace('', 'a').strip('a') }}"""


def request() -> Seeds:
    """The first byte chooses the decoder."""

    def infer(datatype: str, shape: list[int], data: object) -> bytes:
        tail = data if isinstance(data, bytes) else b""
        given = {"parameters": {"binary_data_size": len(tail)}} if tail else {"data": data}
        body = {
            "id": "1",
            "inputs": [{"name": "a", "datatype": datatype, "shape": shape, **given}],
            "outputs": [{"name": "y", "parameters": {"binary_data": True}}],
            "parameters": {"sequence_id": "s", "sequence_start": True, "priority": 2, "timeout": 9},
        }
        return b"\0" + json.dumps(body).encode() + tail

    for datatype in ("BOOL", "UINT8", "INT16", "UINT64", "FP16", "BF16", "FP32", "FP64"):
        yield infer(datatype, [2, 1, 2], [[[1, 0]], [[0, 1]]])
        yield infer(datatype, [2], b"\0\1" * 4)
    yield infer("FP32", [3], [float("nan"), -1e-45, 3e38])
    yield infer("BYTES", [2], ["é", ""])
    yield infer("BYTES", [2], b"\0\0\0\0\2\0\0\0ab")
    common = {"model": "m", "stream": True, "stream_options": {"include_usage": True}, "n": 2}
    common |= {"stop": ["a"], "seed": -1, "top_k": -1, "logit_bias": {"1": 2.5}, "user": "u"}
    messages = [{"role": "user", "name": "n", "content": [{"type": "text", "text": "a"}]}]
    yield b"\1" + json.dumps({**common, "messages": messages, "logprobs": True}).encode()
    yield b"\2" + json.dumps({**common, "prompt": ["a", [1, 2]], "best_of": 2}).encode()
    embedding = b'{"model": "m", "input": ["a"], "dimensions": 3, "encoding_format": "base64"}'
    yield b"\3" + embedding
    yield b"\7" + gzip.compress(embedding)


FORMATS: dict[str, Callable[[], Seeds]] = {
    each.__name__: each
    for each in (npy, npz, safetensors, params, symbol, onnx, graph, tokenizer, template, request)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=FORMATS)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(FORMATS[arguments.format]()):
        (arguments.folder / f"seed_{number}").write_bytes(seed)
