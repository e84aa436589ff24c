import asyncio
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest

import troupe
from models import PATIENCE, doubling, floats
from troupe import stages


def rows(item):
    return {"x": floats([item["n"], 0])}


def test_functions_and_a_batched_model_keep_the_order():
    line = [
        stages.Map("make", rows),
        stages.Infer("double", troupe.load(doubling()), batching=stages.Batching(8)),
        stages.Map("read", lambda item: {"n": int(item["y"][0, 0])}),
    ]
    with troupe.Pipeline(line) as pipeline:
        done = list(pipeline.process({"n": n} for n in range(300)))
        assert pipeline.counters()["double"].succeeded == 300
    assert [(each.sequence, each.stage, each.result()) for each in done] == [
        (n, "read", {"n": 2 * n}) for n in range(300)
    ]


def test_an_exception_fails_its_item_alone_and_keeps_its_traceback():
    def invert(item):
        return {"n": 1 / item["n"]}

    with troupe.Pipeline([stages.Map("invert", invert)]) as pipeline:
        first, second, third = pipeline.process({"n": n} for n in (1, 0, 2))
    assert (first.outputs, second.outputs, third.outputs) == ({"n": 1}, None, {"n": 0.5})
    with pytest.raises(troupe.CustomFailedError, match='stage "invert": ZeroDivisionError'):
        second.result()
    assert "in invert" in "".join(traceback.format_exception(second.error))


@pytest.mark.parametrize("error", [SystemExit(3), StopIteration(), troupe.OverloadedError("busy")])
def test_any_exception_is_an_items_error(error):
    def fail(item):
        raise error

    with (
        troupe.Pipeline([stages.Map("fail", fail)]) as pipeline,
        pytest.raises(troupe.Error) as raised,
    ):
        pipeline.submit({}).result()
    assert raised.value.__cause__ is error
    assert raised.value.code == getattr(
        error, "code" if isinstance(error, troupe.Error) else "", "custom_failed"
    )


def test_a_function_that_forgets_to_return_is_told():
    with troupe.Pipeline([stages.Map("forgetful", lambda item: None)]) as pipeline:
        [done] = pipeline.process([{}])
    assert 'stage "forgetful": expected a dictionary of values by name' in str(done.error)


def test_objects_pass_as_they_are_unless_a_model_reads_them():
    path = Path("a")
    line = [
        stages.Map("make", lambda item: {**item, "row": [[1, 2]]}),
        stages.Infer("double", troupe.load(doubling()), fields={"x": "row"}, keep=["path", "list"]),
    ]
    with troupe.Pipeline(line) as pipeline:
        result = pipeline.submit({"path": path, "list": [1]}).result()
    assert result["path"] is path
    assert (result["list"], result["y"].tolist()) == ([1], [[2, 4]])


def test_expand_and_gather():
    def split(item):
        for word in item["text"].split():
            yield {"word": word}

    def join(origin, parts):
        return {
            origin["text"]: [each["n"] if isinstance(each, dict) else each.code for each in parts]
        }

    line = [
        stages.Expand("split", split),
        stages.Map("read", lambda item: {"n": int(item["word"])}),
        stages.Gather("join", join),
    ]
    with troupe.Pipeline(line) as pipeline:
        results = [each.result() for each in pipeline.process({"text": t} for t in ("1 x 3", ""))]
    assert results == [{"1 x 3": [1, "custom_failed", 3]}, {"": []}]


def test_an_endless_generator_is_held_back_and_closed():
    closed = threading.Event()

    def count(item):
        try:
            yield from ({"n": n} for n in range(10**12))
        finally:
            closed.set()

    with troupe.Pipeline([stages.Expand("count", count)]) as pipeline:
        for done in pipeline.process([{}]):
            if done.outputs["n"] == 50:
                break
    assert closed.wait(PATIENCE)


def test_a_slow_reader_holds_the_stages_back_but_not_the_closing(eventually):
    made = []

    def count(item):
        for n in range(1000):
            made.append(n)
            yield {"n": n}

    with troupe.Pipeline([stages.Expand("count", count)]) as pipeline:
        results = pipeline.process([{}])
        next(results)
        eventually(lambda: pipeline.counters()["results"].depth >= 15)
        # A stage may be 64 parts ahead. The channel, the inbox and the reader hold 16 each, and the
        # generator and the callback one each.
        assert len(made) <= 64 + 3 * 16 + 2
    assert len(list(results)) == 999


def test_each_stream_has_its_own_processor_and_feedback():
    class Pairs:
        def __init__(self, key):
            self.held = []

        def process(self, item):
            self.held.append(item["n"])
            return self.flush() if len(self.held) == 2 else None

        def flush(self):
            held, self.held = self.held, []
            return [{"x": [sum(held)]}] if held else []

    graph = troupe.Graph()
    total = graph.input("x", "int64", [1]) + graph.input("before", "int64", [1])
    graph.output("total", total)
    graph.output("after", total)
    feedback = [stages.Feedback("after", "before", np.array([100]))]
    line = [
        stages.PerStream("pairs", Pairs),
        stages.Infer("sum", troupe.load(graph), feedback=feedback),
    ]
    totals, ends = {"a": [], "b": []}, []
    with troupe.Pipeline(line) as pipeline:
        for key, seen in totals.items():
            pipeline.open(
                key,
                on_result=lambda done, seen=seen: seen.append(done.result()["total"].item()),
                on_end=ends.append,
            )
        for n in (1, 2, 3):
            pipeline.find("a").push({"n": n})
            pipeline.find("b").push({"n": 10 * n})
    assert totals == {"a": [103, 106], "b": [130, 160]}
    assert ends == ["closed", "closed"]


def test_branches_join():
    line = [
        stages.Map("left", lambda item: {"a": item["n"] + 1}),
        stages.Map("right", lambda item: {"b": item["n"] * 2}, reads=["input"]),
        stages.Map("both", lambda item: item, reads=["left", "right"]),
    ]

    async def ask(pipeline):
        return await pipeline.submit({"n": 5})

    with troupe.Pipeline(line) as pipeline:
        assert asyncio.run(ask(pipeline)) == {"a": 6, "b": 10}


def test_a_full_channel_refuses():
    entered, release, done = threading.Event(), threading.Event(), []

    def hold(item):
        entered.set()
        return release.wait(PATIENCE) and item

    line = [stages.Map("hold", hold, capacity=1, overload="refuse", concurrency=1)]
    with troupe.Pipeline(line) as pipeline, pipeline.open(on_result=done.append) as stream:
        stream.push({})
        assert entered.wait(PATIENCE)
        assert [stream.push({}), stream.try_push({}), stream.push({})] == [True, False, False]
        release.set()
    assert [each.error and each.error.code for each in done] == [None, None, "overloaded"]


def test_a_stream_may_end_at_its_first_failure():
    with troupe.Pipeline([stages.Map("invert", lambda item: {"n": 1 / item["n"]})]) as pipeline:
        done = list(pipeline.process(({"n": n - 2} for n in range(10**9)), ends_on_failure=True))
    assert [each.error and each.error.code for each in done[:3]] == [None, None, "custom_failed"]


def test_a_model_is_swapped():
    halving = troupe.Graph()
    halving.output("y", halving.input("x", "float32", [None, 2]) / 2)
    with troupe.Pipeline([stages.Infer("scale", troupe.load(doubling()))]) as pipeline:
        assert pipeline.submit({"x": [[4, 0]]}).result()["y"][0, 0] == 8
        pipeline.swap_model("scale", troupe.load(halving))
        assert pipeline.submit({"x": [[4, 0]]}).result()["y"][0, 0] == 2


def test_a_stage_holds_no_compute_slot():
    """On one thread, the function would otherwise wait for a request that waits for it."""
    runtime = troupe.Runtime(threads=1)
    model, meeting = runtime.load(doubling()), threading.Barrier(3, timeout=PATIENCE)

    def meet(item):
        meeting.wait()
        return model.submit(rows(item)).result()

    with troupe.Pipeline([stages.Map("meet", meet, concurrency=3)], runtime=runtime) as pipeline:
        assert [
            each.result()["y"][0, 0] for each in pipeline.process({"n": n} for n in range(3))
        ] == [0, 2, 4]


def test_failures_that_nobody_is_shown_are_logged(caplog):
    with troupe.Pipeline([stages.Map("invert", lambda item: {"n": 1 / item["n"]})]) as pipeline:
        pipeline.open().push({"n": 0})
        pipeline.open(on_result=lambda done: [][0]).push({"n": 1})
    assert "ZeroDivisionError" in caplog.text
    assert "IndexError" in caplog.text


def test_a_pipeline_that_does_not_fit_together_is_refused():
    with pytest.raises(troupe.InvalidArgumentError, match="nowhere"):
        troupe.Pipeline([stages.Map("first", dict, reads=["nowhere"])])
    with pytest.raises(TypeError, match="function cannot be 3"):
        troupe.Pipeline([stages.Map("first", 3)])
    with pytest.raises(TypeError, match="not a function"):
        troupe.Pipeline([rows])
    with pytest.raises(TypeError, match=r"troupe\.load"):
        troupe.Pipeline([stages.Infer("model", "model.onnx")])


def test_routes_merge_in_order_and_a_stage_may_skip_items():
    line = [
        stages.Map("make", lambda item: {"x": [[item["n"], 0]]}),
        stages.Route("sort", lambda item: "double" if item["x"][0, 0] % 2 else "hold"),
        stages.Infer("double", troupe.load(doubling())),
        stages.Map("hold", lambda item: {"y": item["x"]}, reads=["sort"], every=2),
        stages.Map("merge", lambda item: {"n": int(item["y"][0, 0])}, reads=["double", "hold"]),
    ]
    with troupe.Pipeline(line) as pipeline:
        done = pipeline.process({"n": n} for n in range(1, 7))
        assert [each.result()["n"] for each in done] == [2, 2, 6, 2, 10, 6]
        paths = [(path.stages, path.delivered) for path in pipeline.path_counters()]
        assert paths == [(["input", "double", "merge"], 3), (["input", "hold", "merge"], 3)]
        assert "one item in 2" in pipeline.to_dot()


def test_sources_are_joined_by_time():
    join = stages.TimeJoin(tolerance=0.01, max_wait=PATIENCE)
    pair = stages.Map("pair", dict, reads=["camera", "sound"], by_time=join)
    done = []
    with troupe.Pipeline([pair], sources=["camera", "sound"]) as pipeline:
        stream = pipeline.open(on_result=done.append)
        stream.push({"frame": "a"}, timestamp=1.5)
        for time in (1.25, 1.505):
            stream.source("sound").push({"time": time}, timestamp=time)
    assert [(each.source, each.timestamp, each.outputs) for each in done] == [
        ("sound", 1.25, None),
        ("camera", 1.5, {"frame": "a", "time": 1.505}),
    ]
    assert isinstance(done[0].error, troupe.DroppedError)
