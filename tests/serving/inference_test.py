"""The Open Inference Protocol, through Triton's own client."""

import gzip
import json
import time

import ml_dtypes
import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import troupe
from models import counting, doubling, floats, identity
from server import Server, answer_on, counting_to, eventually, refusal, saved, tensor
from troupe import ops

NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
NUMBERS += ["float16", "float32", "float64"]
ODD_NAME = 'org/a "b"\\ é'


def layer():
    random = np.random.default_rng(1)
    graph = troupe.Graph()
    x = graph.input("x", "float32", [None, 768])
    hidden = ops.Tanh(x @ random.normal(0, 0.05, (768, 768)).astype(np.float32))
    graph.output("hidden", hidden)
    graph.output("best", ops.ArgMax(hidden, axis=1))
    return graph


def summing(shape=(1,)):
    graph = troupe.Graph()
    total = graph.input("x", "float32", [1]) + graph.input("state", "float32", list(shape))
    graph.output("total", total)
    graph.output("next", ops.Identity(total))
    return graph


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    graphs = {kind: identity(kind) for kind in [*NUMBERS, "bool", "string", "bfloat16"]}
    graphs |= {"double": doubling(), "layer": layer(), "count": counting(), "sum": summing()}
    models = [saved(graph, folder, name) for name, graph in graphs.items()]
    with Server(*models, f"{ODD_NAME}={folder}/double.troupe", "--feedback=next=state") as running:
        yield running


def given(name, values, binary=True):
    described = triton.InferInput(name, values.shape, np_to_triton_dtype(values.dtype))
    return described.set_data_from_numpy(values, binary_data=binary)


def add(client, sequence, value, **flags):
    result = client.infer("sum", [given("x", floats(value))], sequence_id=sequence, **flags)
    assert result.as_numpy("next") is None
    return result.as_numpy("total").item()


def test_health_and_metadata(server):
    client = server.triton()
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("double") and client.is_model_ready("double", "1")
    assert not client.is_model_ready("triple") and not client.is_model_ready("double", "2")
    assert client.get_server_metadata()["version"] == troupe.__version__
    assert client.get_model_metadata(ODD_NAME, "1") == {
        "name": ODD_NAME,
        "platform": "troupe",
        "versions": ["1"],
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 2]}],
    }
    config = client.get_model_config("sum")
    assert config["input"] == [{"name": "x", "data_type": "TYPE_FP32", "dims": [1]}]
    assert config["sequence_batching"]["state"] == [{"input_name": "state", "output_name": "next"}]
    assert "layer" in [entry["name"] for entry in client.get_model_repository_index()]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("kind", [*NUMBERS, "bool", "string"])
def test_every_datatype_comes_back_exactly(server, kind, binary):
    if kind == "string":
        values = np.array([b"", 'é\n"\0'.encode(), b"\xff" if binary else b"x"], object)
    elif kind == "bool":
        values = np.array([[True], [False]])
    elif kind.startswith("float"):
        limits = np.finfo(kind)
        values = np.array(
            [0.1, -0.0, 3, limits.max, limits.smallest_subnormal, np.nan, -np.inf], kind
        )
    else:
        values = np.array([np.iinfo(kind).min, np.iinfo(kind).max], kind)
    wanted = [triton.InferRequestedOutput("y", binary_data=binary)]
    found = server.triton().infer(kind, [given("x", values, binary)], outputs=wanted).as_numpy("y")
    if kind == "string":
        assert [each if binary else each.encode() for each in found] == list(values)
    else:
        assert (found.dtype, found.shape, found.tobytes()) == (
            values.dtype,
            values.shape,
            values.tobytes(),
        )


@pytest.mark.parametrize(
    "values",
    [np.array([1.5, -2], ml_dtypes.bfloat16), np.array(7, np.int32), np.zeros((0, 3), np.float32)],
)
def test_bfloat16_scalars_and_empty_tensors(server, values):
    found = server.triton().infer(values.dtype.name, [given("x", values)]).as_numpy("y")
    assert (found.shape, found.tobytes()) == (values.shape, values.tobytes())


@pytest.mark.parametrize("flags", [[], ["--max-batch=8"]])
def test_concurrent_requests_share_work_and_equal_local_runs(tmp_path, flags):
    local = troupe.load(layer())
    rows = np.random.default_rng(2).normal(size=(200, 2, 768)).astype(np.float32)
    requests = [each[: 2 if n % 9 == 0 else 1] for n, each in enumerate(rows)]
    with Server(saved(layer(), tmp_path, "layer"), *flags) as server:
        client = server.triton(concurrency=32)
        calls = [
            client.async_infer("layer", [given("x", x)], request_id=str(n))
            for n, x in enumerate(requests)
        ]
        for n, (x, call) in enumerate(zip(requests, calls, strict=True)):
            result, expected = call.get_result(), local.run({"x": x})
            assert result.get_response()["id"] == str(n)
            np.testing.assert_allclose(
                result.as_numpy("hidden"), expected["hidden"], rtol=0, atol=1e-5
            )
            assert np.array_equal(result.as_numpy("best"), expected["best"])
        assert server.metric("troupe_requests_total", model="layer", status="200") == 200
        assert server.metric("troupe_request_duration_seconds_count", model="layer") == 200


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_chosen_outputs_in_either_form(server, compression):
    x = np.ones((40, 768), np.float32)
    wanted = [
        triton.InferRequestedOutput("best", binary_data=False),
        triton.InferRequestedOutput("hidden"),
    ]
    result = server.triton().infer(
        "layer",
        [given("x", x)],
        outputs=wanted,
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    expected = troupe.load(layer()).run({"x": x})
    assert [each["name"] for each in result.get_response()["outputs"]] == ["best", "hidden"]
    assert np.array_equal(result.as_numpy("hidden"), expected["hidden"])
    assert np.array_equal(result.as_numpy("best"), expected["best"])


def test_nested_data_and_an_odd_name(server):
    request = {"inputs": [tensor("x", "FP32", [2, 2], [[1, 2], [3, 4.5]])]}
    assert server.call("/v2/models/double/infer", request)[1]["outputs"] == [
        tensor("y", "FP32", [2, 2], [2, 4, 6, 9])
    ]
    assert (
        server.triton().infer(ODD_NAME, [given("x", floats([1, 2]))]).get_response()["model_name"]
        == ODD_NAME
    )
    assert server.metric("troupe_requests_total", model=ODD_NAME) == 1


def test_a_classifiers_map_is_two_outputs(tmp_path):
    text = """<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]>
        classifier (float[N, 2] x) => (seq(map(string, float)) p) {
            p = ai.onnx.ml.ZipMap <classlabels_strings = ["no", "yes"]> (x)
        }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    with Server(f"m={tmp_path}/m.onnx") as server:
        result = server.triton().infer("m", [given("x", floats([0.25, 0.75]))])
    assert result.as_numpy("p").tolist() == [[0.25, 0.75]]
    assert result.as_numpy("p.keys").tolist() == [b"no", b"yes"]


def test_each_sequence_keeps_its_own_state(server):
    client = server.triton()
    assert [add(client, 7, 1, sequence_start=True), add(client, "7", 10, sequence_start=True)] == [
        1,
        10,
    ]
    assert [add(client, 7, 2), add(client, "7", 20), add(client, 7, 3, sequence_end=True)] == [
        3,
        30,
        6,
    ]
    assert add(client, "7", 5, sequence_start=True) == 5
    for sequence, headers in [(7, {}), ("7", {"Authorization": "Bearer another"})]:
        with pytest.raises(InferenceServerException, match="is not open"):
            add(client, sequence, 1, headers=headers)
    with pytest.raises(InferenceServerException, match="needs a sequence_id"):
        add(client, 0, 1)


def test_sequences_have_limits_and_outlive_a_swap(tmp_path):
    model = saved(summing([None]), tmp_path, "sum")
    assert "--state-shape must give" in refusal(model, "--feedback=next=state")[1]
    assert "no model has both" in refusal(model, "--feedback=nxt=state")[1]
    flags = [model, "--feedback=next=state", "--state-shape=state=1", "--max-sequences=1"]
    with Server(*flags) as server:
        client = server.triton()
        add(client, 1, 4, sequence_start=True)
        with pytest.raises(InferenceServerException, match="429"):
            add(client, 2, 1, sequence_start=True)
        saved(summing([None]), tmp_path, "sum")
        assert "swapped" in server.reload()
        assert add(client, 1, 1) == 5
    with Server(*flags, "--sequence-timeout=0.05") as server:
        add(server.triton(), 1, 4, sequence_start=True)
        with pytest.raises(InferenceServerException, match="is not open"):
            for _ in range(100):
                time.sleep(0.2)
                add(server.triton(), 1, 1)


def test_a_timeout_stops_a_request(server):
    with pytest.raises(InferenceServerException, match=r"504.*deadline"):
        server.triton().infer("count", [given("count", np.array(2**62))], timeout=20_000)


def test_waiting_requests_go_by_priority_and_a_disconnect_cancels(tmp_path):
    with Server(saved(counting(), tmp_path, "count")) as server:

        def send(count, **parameters):
            waiting = server.metric("troupe_requests_in_flight")
            connection = server.send("/v2/models/count/infer", counting_to(count, **parameters))
            server.await_in_flight(waiting + 1)
            return connection

        running = [send(2**62), send(2**62)]
        eventually(lambda: server.metric("troupe_requests_waiting") == 0)
        endless = [send(2**62), send(2**62, priority=2)]
        urgent = send(3, priority=1)
        assert server.metric("troupe_requests_waiting") == 3
        # That frees one place, and any other request would keep it for ever.
        running[0].close()
        assert answer_on(urgent)[1]["outputs"][0]["data"] == [3]
        for connection in running + endless:
            connection.close()
        server.await_in_flight(0)
        assert server.metric("troupe_requests_total", model="count", status="499") == 4


def x(datatype="FP32", shape=(1, 2), data=(1, 2), **more):
    return {"inputs": [tensor("x", datatype, shape, data) | more]}


BINARY = {"data": None, "parameters": {"binary_data_size": 8}}


@pytest.mark.parametrize(
    ("model", "body", "tail", "message"),
    [
        ("double", '{"inputs": [', b"", "malformed at byte 12"),
        ("double", "[" * 100_000, b"", "too deep"),
        ("double", "[]", b"", "must be a JSON object"),
        ("double", {"inputs": []}, b"", 'input "x" is missing'),
        ("double", x(name="z"), b"", 'no input "z"; it takes ["x"]'),
        ("double", {"inputs": x()["inputs"] * 2}, b"", "given twice"),
        ("double", x("FP64"), b"", "datatype is FP64, but the model takes FP32"),
        ("double", x("FLOAT"), b"", '"inputs[0].datatype" is not one of'),
        ("double", x(shape=[2]), b"", "shape is [2], but the model takes [?, 2]"),
        ("double", x(shape=[-1, 2]), b"", "integers from 0 up"),
        ("double", x(shape=[2**40, 2]), b"", "has 2199023255552 elements, but its data have 2"),
        ("double", x(shape=[2**62, 2]), b"", 'input "x"'),
        ("double", x(data=[[1], [2]]), b"", "nested, but not as its shape"),
        ("double", x(data=[1, "2"]), b"", "element 1 of its data is not a value of FP32"),
        ("uint8", x("UINT8", data=[1, 256]), b"", "element 1 of its data is not a value of UINT8"),
        ("int32", x("INT32", data=[1.5, 2]), b"", "element 0"),
        ("double", x(**BINARY), b"1234", "binary_data_size is 8, but the body has 4 bytes left"),
        ("double", x(**BINARY), b"123456789", "1 bytes that belong to no input"),
        ("double", x(shape=[2, 2], **BINARY), b"12345678", "4 elements of 4 bytes"),
        ("string", x("BYTES", [1], **BINARY), b"\xff\xff\xff\xffabcd", "do not hold the 1 strings"),
        (
            "string",
            x("BYTES", [1], **BINARY),
            b"\4\0\0\0\xff123",
            "not UTF-8, so it needs binary_data",
        ),
        ("double", x(parameters={"shared_memory_region": "a"}), b"", 'region" is not supported'),
        ("double", x() | {"outputs": [{"name": "z"}]}, b"", 'no output "z"'),
        ("double", x() | {"parameters": {"sequence_start": True}}, b"", "sequence_id"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_faulty_request_is_told_why(server, model, body, tail, message):
    text = (body if isinstance(body, str) else json.dumps(body)).encode()
    status, answer = server.call(
        f"/v2/models/{model}/infer", text + tail, Inference_Header_Content_Length=len(text)
    )
    assert status == 400 and message in answer["error"]


def test_other_faults(server):
    path = "/v2/models/double/infer"
    assert (
        "body has 2 bytes" in server.call(path, "{}", Inference_Header_Content_Length=3)[1]["error"]
    )
    assert server.call(path)[0] == 405
    assert server.call(path, "{}", Content_Encoding="br")[0] == 415
    assert (
        "not in gzip"
        in server.call(path, gzip.compress(b"{}")[:-3], Content_Encoding="gzip")[1]["error"]
    )
    status, answer = server.call("/v2/models/doubel%FF/infer", "{}")
    assert status == 404 and 'no model "doubel\\xff"' in answer["error"]
    with pytest.raises(InferenceServerException, match="no request can load"):
        server.triton().load_model("double", config="{}")
