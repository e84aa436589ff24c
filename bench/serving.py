"""Checks and times `troupe serve`, against the same models in a process."""

import base64
import itertools
import json
import resource
import signal
import statistics
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, TypeVar

import numpy as np

import troupe
from harness.clients import Clients, is_whole, post, serving
from harness.running import (
    TOLERANCE,
    Array,
    Feeds,
    compared,
    difference,
    print_heading,
    print_row,
    run_parts,
)
from workloads.catalog import MODELS, cached, download
from workloads.decoders import Decoder

CLIENTS = 64
ROUNDS = 5
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_PROSE = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
SENTENCES = [each for each in _PROSE.split(". ") if 30 < len(each) < 130][:1024]

T = TypeVar("T")


def embedder_folder() -> Path:
    """As its authors publish it, with the ONNX file that the other benchmarks use."""

    def write(folder: Path) -> None:
        (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
        for name in ("tokenizer", "modules", "sentence_bert_config", "1_Pooling/config"):
            download(EMBEDDER, f"{name}.json", folder / f"{name}.json")
        (folder / "model.onnx").symlink_to(MODELS["minilm"].path())

    return cached("minilm.embedder", write)


def in_flight(start: Callable[[int], Callable[[], T]], count: int) -> tuple[list[T], float]:
    """Keeps as many requests going as there are clients. `start` returns a function that waits."""
    began = time.perf_counter()
    going: deque[Callable[[], T]] = deque()
    results = []
    for number in range(count):
        if len(going) == CLIENTS:
            results.append(going.popleft()())
        going.append(start(number))
    results += [wait() for wait in going]
    return results, time.perf_counter() - began


class MiniLm:
    """Its requests in each form, and what they give in this process."""

    def __init__(self) -> None:
        tokenizer = troupe.Tokenizer(embedder_folder())
        rows = [np.array([tokenizer.encode(text, pad=False).ids]) for text in SENTENCES]
        self.feeds: list[Feeds] = [
            {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            for ids in rows
        ]
        self.model = troupe.load(MODELS["minilm"].path())
        self.states = [outputs["last_hidden_state"] for outputs in self.run()[0]]
        self.texts = [
            post("/v1/embeddings", {"model": "e", "input": text, "encoding_format": "base64"})
            for text in SENTENCES
        ]
        self.tensors = list(map(self._as_tensors, self.feeds))

    def run(self) -> tuple[list[dict[str, Any]], float]:
        return in_flight(
            lambda number: self.model.submit(self.feeds[number]).result, len(self.feeds)
        )

    @staticmethod
    def _as_tensors(feeds: Feeds) -> bytes:
        inputs = [
            {
                "name": name,
                "datatype": "INT64",
                "shape": ids.shape,
                "parameters": {"binary_data_size": ids.nbytes},
            }
            for name, ids in feeds.items()
        ]
        body = {"inputs": inputs, "parameters": {"binary_data_output": True}}
        return post("/v2/models/t/infer", body, b"".join(ids.tobytes() for ids in feeds.values()))

    def has_states(self, number: int, response: bytes) -> bool:
        expected: Array = self.states[number % len(self.states)]
        if not response.startswith(b"HTTP/1.1 200"):
            return False
        return (
            difference(np.frombuffer(response[-expected.nbytes :], np.float32), expected.ravel())
            <= TOLERANCE
        )

    def has_embedding(self, number: int, response: bytes) -> bool:
        if not response.startswith(b"HTTP/1.1 200"):
            return False
        mean = self.states[number % len(self.states)][0].mean(axis=0)
        coded = json.loads(response.partition(b"\r\n\r\n")[2])["data"][0]["embedding"]
        return (
            difference(
                np.frombuffer(base64.b64decode(coded), np.float32), mean / np.linalg.norm(mean)
            )
            <= TOLERANCE
        )


def _compare(
    title: str,
    model: str,
    requests: Callable[[int], Sequence[bytes]],
    local: Callable[[], float],
    is_right: Callable[[int, bytes], bool],
    work: int,
) -> bool:
    """Prints a row of `work` a second. The answers are checked after each round."""
    served, here = [], []
    verdicts: list[bool] = []
    with serving(model) as server:
        for turn in range(ROUNDS + 1):
            responses: dict[int, bytes] = {}
            served.append(
                work / Clients(server, responses.__setitem__).run(iter(requests(turn)), CLIENTS)
            )
            here.append(work / local())
            verdicts += itertools.starmap(is_right, responses.items())
    print_row(title, compared(served[1:], here[1:], ",.0f"))
    return all(verdicts)


def _chats(streams: bool) -> bool:
    folder = Decoder("HuggingFaceTB/SmolLM2-135M-Instruct").exported("int4")
    generator, tokens, prompts = troupe.Generator(folder), 64, SENTENCES[: 2 * CLIENTS]
    texts: list[str] = []

    def local() -> float:
        replies, seconds = in_flight(
            lambda n: (
                generator.chat(
                    prompts[n], max_tokens=tokens, temperature=0, ignore_end_tokens=True
                ).result
            ),
            len(prompts),
        )
        texts[:] = [reply.text for reply in replies]
        return seconds

    def requests(turn: int) -> list[bytes]:
        body = {
            "model": "c",
            "max_tokens": tokens,
            "temperature": 0,
            "ignore_eos": True,
            "stream": streams,
        }
        # Each is another user's, so that none reuses a prefix.
        return [
            post(
                "/v1/chat/completions",
                body | {"messages": [{"role": "user", "content": text}], "user": f"{turn} {n}"},
            )
            for n, text in enumerate(prompts)
        ]

    def is_right(number: int, response: bytes) -> bool:
        lines = [line.removeprefix(b"data: ") for line in response.split(b"\n")]
        choices = [json.loads(line)["choices"][0] for line in lines if line.startswith(b"{")]
        parts = [choice["delta" if streams else "message"].get("content", "") for choice in choices]
        return "".join(parts) == texts[number]

    title = f"SmolLM2, chats {'streamed' if streams else 'whole'}, in tokens"
    return _compare(title, f"c={folder}", requests, local, is_right, tokens * len(prompts))


def throughput(_folder: Path) -> bool:
    minilm, count = MiniLm(), len(SENTENCES)
    print_heading(f"A second, with {CLIENTS} clients", "Served", "In the process", "Ratio")

    def local() -> float:
        return minilm.run()[1]

    return all(
        [
            _compare(
                "MiniLM, tensors",
                f"t={MODELS['minilm'].path()}",
                lambda _: minilm.tensors,
                local,
                minilm.has_states,
                count,
            ),
            _compare(
                "MiniLM, embeddings",
                f"e={embedder_folder()}",
                lambda _: minilm.texts,
                local,
                minilm.has_embedding,
                count,
            ),
            _chats(streams=False),
            _chats(streams=True),
        ]
    )


def latency(folder: Path) -> bool:
    graph = troupe.Graph()
    graph.output("y", graph.input("x", "float32", [2]) * 2)
    graph.save(folder / "tiny.onnx")
    model, x = troupe.load(graph), np.array([1, 2], np.float32)
    request = post(
        "/v2/models/m/infer",
        {"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]}]},
    )

    def microseconds(call: Callable[[], object], pause: float) -> list[float]:
        times = []
        for _ in range(2000 if pause else 20_000):
            time.sleep(pause) if pause else None
            start = time.perf_counter()
            call()
            times.append(1e6 * (time.perf_counter() - start))
        return sorted(times)

    with serving(f"m={folder}/tiny.onnx") as server, server.connect() as link:

        def ask() -> bytes:
            link.sendall(request)
            return link.recv(4096)

        response = ask()
        print_heading(
            "A tiny request, in µs", "Served", "99th percentile", "In the process", "Added"
        )
        for title, pause in (("One after another", 0), ("2 ms apart", 0.002)):
            served, here = (
                microseconds(ask, pause),
                microseconds(lambda: model.run({"x": x}), pause),
            )
            ours, theirs = statistics.median(served), statistics.median(here)
            print_row(
                title,
                *(
                    f"{each:.0f}"
                    for each in (ours, served[len(served) * 99 // 100], theirs, ours - theirs)
                ),
            )

        print_heading("Idle connections", "Threads", "MB")
        print_row(0, server.status("Threads"), server.status("VmRSS") // 1000)
        idle = [server.connect() for _ in range(1000)]
        time.sleep(0.5)
        print_row(len(idle), server.status("Threads"), server.status("VmRSS") // 1000)
    return is_whole(response) and b"[2.0,4.0]" in response


def overload(_folder: Path) -> bool:
    minilm = MiniLm()
    outcomes: Counter[str] = Counter()
    sent: list[float] = []
    refusals: list[float] = []

    def note(number: int, response: bytes) -> None:
        if response.startswith(b"HTTP/1.1 429"):
            refusals.append(time.perf_counter() - sent[number])
        else:
            outcomes["right" if minilm.has_embedding(number, response) else "wrong"] += 1

    with serving(f"e={embedder_folder()}") as server:
        rate = (
            10 * len(SENTENCES) / Clients(server, lambda *_: None).run(iter(minilm.texts), CLIENTS)
        )
        clients, peaks, start = Clients(server, note), [0] * 4, time.perf_counter()
        while (now := time.perf_counter() - start) < 40:
            while len(sent) < now * rate:
                sent.append(time.perf_counter())
                clients.send(len(sent) - 1, minilm.texts[(len(sent) - 1) % len(SENTENCES)])
                if len(sent) % 500 == 0:
                    peaks[int(now / 10)] = max(peaks[int(now / 10)], server.status("VmRSS") // 1000)
            clients.receive(0.001)
        clients.finish()
    print_heading(
        "Sent", "Right", "429", "Other", "Median ms to a 429", "MB by 10 s", "20 s", "30 s", "40 s"
    )
    print_row(
        len(sent),
        outcomes["right"],
        len(refusals),
        outcomes["wrong"],
        f"{1000 * statistics.median(refusals):.2f}",
        *peaks,
    )
    return outcomes["right"] + len(refusals) == len(sent)


def signals(folder: Path) -> bool:
    """The clients go on through 100 swaps and a SIGTERM, until a connection is refused."""
    minilm, link = MiniLm(), folder / "model.onnx"
    copies = [folder / "one", folder / "two"]
    for copy in copies:
        copy.write_bytes(MODELS["minilm"].path().read_bytes())
    link.symlink_to(copies[1])
    outcomes: Counter[bool] = Counter()
    swaps, memory = [], []

    with serving(f"t={link}") as server:

        def operate() -> None:
            assert server.process.stderr is not None
            for count in range(100):
                link.unlink()
                link.symlink_to(copies[count % 2])
                server.process.send_signal(signal.SIGHUP)
                swaps.append("swapped" in server.process.stderr.readline())
                memory.append(server.status("VmRSS") // 1000)
            server.process.terminate()

        def requests() -> Iterator[bytes]:
            threading.Thread(target=operate).start()
            yield from itertools.cycle(minilm.tensors)

        with suppress(ConnectionRefusedError):
            Clients(server, lambda *answer: outcomes.update([minilm.has_states(*answer)])).run(
                requests(), CLIENTS
            )
        status = server.process.wait()
    print_heading(
        "Swaps", "Right", "Lost or wrong", "Exit status", "MB in swaps 11 to 20", "91 to 100"
    )
    print_row(
        sum(swaps), outcomes[True], outcomes[False], status, max(memory[10:20]), max(memory[90:])
    )
    return sum(swaps) == 100 and outcomes[False] == status == 0


PARTS = {"throughput": throughput, "latency": latency, "overload": overload, "signals": signals}


def main() -> int:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    return run_parts(__doc__, list(PARTS), lambda name, folder: PARTS[name](folder))


if __name__ == "__main__":
    sys.exit(main())
