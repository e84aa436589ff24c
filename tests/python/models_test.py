import asyncio
import concurrent.futures
import json
import logging
import pickle
import threading

import numpy as np
import onnx
import pytest

import troupe
from models import FOR_EVER, PATIENCE, counting, doubling, floats


def row(number):
    return {"x": floats([number, 0])}


@pytest.fixture
def runtime():
    with troupe.Runtime(threads=2) as own:
        yield own


def test_a_model_loads_from_a_graph_a_path_bytes_or_a_message(tmp_path):
    path = tmp_path / "model.onnx"
    doubling().save(path)
    contents = path.read_bytes()
    for source in (doubling(), path, str(path), contents, memoryview(contents), onnx.load(path)):
        assert troupe.load(source).run(row(3))["y"].tolist() == [[6, 0]]
    assert troupe.load(path, map_weights=True, optimize=False).device == "cpu"


def test_a_model_tells_of_itself():
    text = """<ir_version: 8, opset_import: ["": 17], producer_name: "maker",
               metadata_props: ["licence": "<MIT>"]>
              net (float[batch, 2] x) => (float[batch, 2] y) { y = Relu(x) }"""
    model = troupe.load(onnx.parser.parse_model(text))
    assert [(p.name, p.dtype, p.shape) for p in model.inputs] == [("x", "float32", ("batch", 2))]
    assert troupe.Graph().input("x", "float32", model.inputs[0].shape).shape == (None, 2)
    assert model.outputs[0].type == troupe.Type(np.float32, [None, 2])
    assert (model.metadata.producer_name, model.metadata.opsets) == ("maker", {"ai.onnx": 17})
    assert [actor.op for actor in model.actors] == ["Relu"]
    assert repr(model).splitlines()[1:] == [
        "  inputs    x        float32[batch, 2]",
        "  outputs   y        float32[batch, 2]",
        "  metadata  licence  <MIT>",
    ]
    assert "&lt;MIT&gt;" in model._repr_html_()
    assert "Relu" in model.draw().source
    assert "Mul" in doubling().draw().source


def test_a_model_with_many_ports_prints_briefly():
    graph = troupe.Graph()
    for number in range(60):
        graph.output(f"present.{number}", graph.input(f"past.{number}", "float32", [1]))
    assert len(repr(graph).splitlines()) == 25
    assert "49 more" in repr(graph)


def test_errors_have_a_class_for_each_code(tmp_path):
    with pytest.raises(OSError, match=r"missing\.onnx") as raised:
        troupe.load(tmp_path / "missing.onnx")
    assert (type(raised.value), raised.value.code) == (troupe.FileError, "io")
    assert type(pickle.loads(pickle.dumps(raised.value))) is troupe.FileError
    with pytest.raises(troupe.InvalidModelError):
        troupe.load(b"\xff not a model")
    with pytest.raises(troupe.NoDeviceError):
        troupe.load(doubling(), device="cpu:7")


def test_a_wrong_option_is_named():
    with pytest.raises(TypeError, match='no option "precison"; did you mean "precision"'):
        troupe.load(doubling(), precison="f16")
    with pytest.raises(TypeError, match="the option threads cannot be 'two'"):
        troupe.Runtime(threads="two")
    with pytest.raises(ValueError, match="must be one of f32, tf32, bf16, f16"):
        troupe.load(doubling(), precision="half")
    with pytest.raises(TypeError, match="not a int"):
        troupe.load(3)


def test_a_request_ends_by_its_deadline_or_when_cancelled(runtime):
    model = runtime.load(counting())
    with pytest.raises(troupe.DeadlineExceededError):
        model.run(FOR_EVER, deadline=0.01)
    request = model.submit(FOR_EVER, deadline=float("inf"))
    with pytest.raises(TimeoutError, match="has not ended"):
        request.result(timeout=0.01)
    assert not request.done()
    request.cancel()
    for _ in range(2):
        with pytest.raises(troupe.CancelledError):
            request.result()


def test_a_request_longer_than_the_signal_period_gives_its_result():
    for options in ({"threads": 1}, {"threads": 2}, {"threads": 1, "synchronous": True}):
        model = troupe.Runtime(**options).load(counting())
        assert model.run({"count": 400_000})["last"] == 400_000


def test_every_thread_gets_the_same_result_of_a_request():
    request = troupe.load(counting()).submit({"count": 20_000})
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: request.result(), range(4)))
    assert all(each is results[0] for each in results)
    assert results[0]["last"] == 20_000


def test_closing_a_runtime_ends_its_requests(runtime):
    model = runtime.load(counting())
    request = model.submit(FOR_EVER)
    runtime.close()
    for call in (request.result, lambda: model.run({"count": 1}), runtime.counters):
        with pytest.raises(troupe.ShutDownError):
            call()


def test_a_request_keeps_its_runtime():
    assert troupe.Runtime().load(counting()).submit({"count": 9999}).result()["last"] == 9999


def test_requests_can_be_awaited_together():
    model = troupe.load(doubling())

    async def main():
        return await asyncio.gather(*(model.submit(row(n)) for n in range(200)))

    assert [each["y"][0, 0] for each in asyncio.run(main())] == list(range(0, 400, 2))


def test_cancelling_a_task_cancels_its_request(runtime):
    request = runtime.load(counting()).submit(FOR_EVER)

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(request, 0.02)

    asyncio.run(main())
    with pytest.raises(troupe.CancelledError):
        request.result(PATIENCE)


def test_a_request_is_a_future_on_demand(runtime):
    model = runtime.load(counting())
    futures = [model.submit({"count": n}).future() for n in range(5)]
    ended = concurrent.futures.as_completed(futures, PATIENCE)
    assert sorted(each.result()["last"] for each in ended) == list(range(5))
    assert isinstance(model.submit({}).future().exception(PATIENCE), troupe.InvalidArgumentError)
    endless = model.submit(FOR_EVER)
    assert endless.future().cancel()
    with pytest.raises(troupe.CancelledError):
        endless.result(PATIENCE)


def test_a_stream_is_bounded_and_keeps_its_order(runtime):
    with runtime.load(counting()).stream(max_in_flight=2) as stream:
        first, second = stream.push(FOR_EVER), stream.push({"count": 1})
        assert stream.try_push({"count": 2}) is None
        with pytest.raises(TimeoutError):
            second.result(0.05)
        first.cancel()
        third = stream.push({"count": 3})
    assert third.done()
    assert [each.result()["last"] for each in (second, third)] == [1, 3]


def test_map_yields_in_order_and_cancels_what_is_left(runtime, eventually):
    model = runtime.load(counting())
    counts = [3000, 1, 200, 0, 7]
    assert [each["last"] for each in model.map({"count": n} for n in counts)] == counts
    with pytest.raises(troupe.InvalidArgumentError):
        list(model.map([{}, FOR_EVER]))
    eventually(lambda: runtime.counters().requests_in_flight == 0)


def test_python_goes_on_while_a_thread_runs_a_model(runtime, eventually):
    model = runtime.load(counting())
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(model.run, FOR_EVER)
        eventually(lambda: runtime.counters().requests_in_flight == 1)
        runtime.close()
        assert isinstance(running.exception(PATIENCE), troupe.ShutDownError)


def test_the_log_goes_to_logging(caplog, eventually):
    caplog.set_level(logging.INFO, "troupe")
    troupe.load(doubling())
    expected = ("troupe", logging.INFO, 'compiled "doubling" for cpu')
    eventually(lambda: expected in caplog.record_tuples)


def test_a_trace_and_a_monitor(runtime, tmp_path):
    model, seen = runtime.load(doubling()), []
    model.monitor(lambda name, value: seen.append(value.tolist()))
    with runtime.trace(tmp_path / "trace.json"):
        model.run(row(1))
    assert seen == [[[2, 0]]]
    assert "Mul" in json.dumps(json.loads((tmp_path / "trace.json").read_text()))


def test_a_model_runs_on_workers_over_tls_with_their_python_operators(tmp_path):
    troupe.make_certificates(tmp_path / "tls")
    threads = []

    @troupe.register_operator("tests.OnAWorker")
    def negate(x):
        threads.append(threading.get_ident())
        return -x

    graph = troupe.Graph()
    graph.output("y", graph.add("tests.OnAWorker", graph.input("x", "float32", [1, 2])))
    with troupe.Worker("127.0.0.1:0", runtime=troupe.Runtime(tls=tmp_path / "tls")) as worker:
        model = troupe.Runtime(tls=tmp_path / "tls").load(graph, workers=[worker.address])
        assert model.run(row(4))["y"].tolist() == [[-4, 0]]
        assert [shard.worker for shard in model.placement()] == [worker.address]
        assert worker.counters().requests >= 1
        assert worker.drain(PATIENCE)
    assert threading.get_ident() not in threads
    with pytest.raises(ConnectionError):
        model.run(row(4))


def test_a_model_changes_its_workers_and_leaves_outputs_there():
    graph = troupe.Graph()
    graph.output("y", -graph.input("x", "float32", [None]))
    runtime = troupe.Runtime()
    with troupe.Worker("127.0.0.1:0") as first, troupe.Worker("127.0.0.1:0") as second:
        model = runtime.load(graph, workers=[first.address], outputs_stay_on_device=True)
        kept = model.run({"x": np.array([1, 2], np.float32)})["y"]
        assert first.counters().resident_bytes == 8
        model.add_worker(second.address)
        model.remove_worker(first.address)
        assert [shard.worker for shard in model.placement()] == [second.address]
        assert runtime.transfer(model.run({"x": kept})["y"], "cpu").tolist() == [1, 2]
