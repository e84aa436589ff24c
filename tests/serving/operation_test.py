"""Access, limits, overload, signals and swaps."""

import gzip
import http.client
import json
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import troupe
from models import PATIENCE, counting, doubling
from server import Server, answer_on, counting_to, eventually, refusal, saved, tensor

INFER = "/v2/models/m/infer"
ROW = {"inputs": [tensor("x", "FP32", [1, 2], [1, 2])]}


@pytest.fixture
def model(tmp_path):
    return saved(doubling(), tmp_path, "m")


def scaling(factor):
    graph = troupe.Graph()
    graph.output("y", graph.input("x", "float32", [None, 2]) * factor)
    return graph


def post(body, *headers):
    lines = [f"POST {INFER} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", body]).encode()


def test_a_web_page_cannot_use_it(model):
    with Server(model) as server:
        for host in ["evil.example", "localhost.evil.example:80", "127.0.0.1.evil.example"]:
            assert server.call(INFER, ROW, Host=host)[0] == 403
        for origin in [
            "https://evil.example",
            "null",
            "http://localhost:1",
            f"http://evil.example:{server.port}",
        ]:
            assert server.call(INFER, ROW, Origin=origin)[0] == 403
        for host in ["localhost", "LOCALHOST:80", "[::1]:80", "[::1]"]:
            assert server.call(INFER, ROW, Host=host, Origin=f"http://{server.address}")[0] == 200


def test_what_keeps_it_from_starting(model):
    assert "needs --api-key-file or --api-key" in refusal(model, "--listen=0.0.0.0:0")[1]
    assert "needs --api-key" in refusal(model, "--listen=0.0.0.0:0", "--insecure")[1]
    assert "must be ASCII" in refusal(model, "--api-key", "")[1]
    assert refusal("model.onnx")[0] == refusal(model, model)[0] == 2
    status, message = refusal("a=missing.onnx", "--listen=127.0.0.1:0")
    assert status == 1 and 'cannot load model "a"' in message
    with Server(model) as server:
        assert "Address already in use" in refusal(model, f"--listen={server.address}")[1]


def test_keys(model, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfone\r\n\r\n# old\r\n two \r\n")
    with Server(model, f"--api-key-file={tmp_path}/keys", "--api-key=three") as server:
        for key in ["one", "two", "three"]:
            assert server.call(INFER, ROW, Authorization=f"Bearer {key}")[0] == 200
        for wrong in ["", "Bearer ", "Bearer on", "Bearer # old", "one"]:
            assert server.call(INFER, ROW, Authorization=wrong)[0] == 401
        assert server.call("/v1/models")[1]["error"]["code"] == "invalid_api_key"
        assert server.call("/metrics")[0] == server.call("/v2/health/live/../../models/m")[0] == 401
        assert server.triton().is_server_ready()


def test_https(model, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    assert "cannot use the certificate" in refusal(model, f"--http-tls={certificate}")[1]
    with Server(model, f"--http-tls={certificate}", f"--http-tls-key={key}") as server:
        connection = http.client.HTTPSConnection(
            server.address, context=ssl.create_default_context(cafile=certificate)
        )
        for rows in (1, 100_000):
            connection.request(
                "POST",
                INFER,
                json.dumps({"inputs": [tensor("x", "FP32", [rows, 2], [1, 2] * rows)]}),
            )
            assert answer_on(connection)[1]["outputs"][0]["data"] == [2, 4] * rows
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            server.call(INFER, ROW)


def test_http_as_clients_speak_it(model):
    body = json.dumps(ROW)
    with Server(model) as server:
        assert (
            server.exchange(post(body) * 2 + post(body, "Connection: close")).count("[2.0,4.0]")
            == 3
        )
        continued = server.exchange(post(body, "Expect: 100-continue", "Connection: close"))
        assert continued.startswith("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200")
        assert server.call(INFER, iter([body[:9].encode(), body[9:].encode()]))[0] == 200
        assert server.exchange(b"GET /v2/health/live?a=1 HTTP/1.0\r\n\r\n").endswith(
            '{"live":true}'
        )
        assert server.exchange(b"HEAD /v2 HTTP/1.0\r\n\r\n").endswith("\r\n\r\n")
        assert "is not HTTP" in server.exchange(b"hello\r\n\r\n")


def test_limits(model):
    with Server(model, "--max-body=100KiB", "--idle-timeout=0.3") as server:
        assert server.call(INFER, b" " * 5_000_000) == (
            413,
            {"error": "the body is larger than the limit of 102400 bytes"},
        )
        assert server.call(INFER, iter([b" " * 60_000] * 2))[0] == 413
        assert (
            server.call(INFER, gzip.compress(b" " * 50_000_000), Content_Encoding="gzip")[0] == 413
        )
        assert server.call(INFER, ROW, Cookie="a" * 20_000)[0] == 431
        assert server.exchange(b"") == ""
        assert server.exchange(post("{}")[:20]).startswith("HTTP/1.1 408")
        assert server.exchange(post("{}")[:-1]).startswith("HTTP/1.1 408")


def test_large_bodies_share_a_limit_that_small_ones_pass(tmp_path):
    with Server(
        saved(counting(), tmp_path, "m"), saved(doubling(), tmp_path, "d"), "--max-body=100KiB"
    ) as server:
        large = json.dumps(counting_to(2**62)).ljust(100_000)
        held = [server.send(INFER, large) for _ in range(8)]
        server.await_in_flight(8)
        assert server.call(INFER, large)[0] == 429
        assert server.call(INFER, gzip.compress(large.encode()), Content_Encoding="gzip")[0] == 429
        assert server.call("/v2/models/d/infer", ROW)[0] == 200
        held.pop().close()
        eventually(
            lambda: server.call("/v2/models/d/infer", json.dumps(ROW).ljust(100_000))[0] == 200
        )


def test_idle_connections_take_no_threads_and_have_a_limit(model):
    with Server(model, "--max-connections=300") as server:

        def threads():
            return len(list(Path(f"/proc/{server.process.pid}/task").iterdir()))

        first = server.send(INFER, ROW)
        assert answer_on(first)[0] == 200
        before = threads()
        idle = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(299)]
        assert server.call(INFER, ROW) == (
            429,
            {"error": "the server is at its limit of 300 connections"},
        )
        assert threads() == before
        idle.pop().close()
        eventually(lambda: server.call(INFER, ROW)[0] == 200)


def test_overload_gets_429_and_spares_other_models(tmp_path):
    with Server(
        saved(counting(), tmp_path, "m"), saved(doubling(), tmp_path, "d"), "--max-requests=3"
    ) as server:
        held = [server.send(INFER, counting_to(2**62)) for _ in range(3)]
        server.await_in_flight(3)
        response = server.send(INFER, counting_to(1)).getresponse()
        assert (response.status, response.getheader("Retry-After")) == (429, "1")
        assert server.call("/v2/models/d/infer", ROW)[0] == 200
        for connection in held:
            connection.close()
        server.await_in_flight(0)
        assert server.call(INFER, counting_to(1))[0] == 200


def test_sigterm_finishes_what_was_accepted(tmp_path):
    with Server(saved(counting(), tmp_path, "m")) as server:
        busy = [server.send(INFER, counting_to(100_000 + n)) for n in range(8)]
        half = socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE)
        request = post(json.dumps(counting_to(5)))
        half.sendall(request[:-5])
        server.process.terminate()

        def is_refused():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", server.port)) != 0

        eventually(is_refused)
        half.sendall(request[-5:])
        assert b"Connection: close" in half.makefile("rb").read()
        half.close()
        assert [answer_on(each)[1]["outputs"][0]["data"] for each in busy] == [
            [100_000 + n] for n in range(8)
        ]
        assert server.process.wait(PATIENCE) == 0


def test_a_second_signal_does_not_wait(tmp_path):
    with Server(saved(counting(), tmp_path, "m")) as server:
        endless = server.send(INFER, counting_to(2**62))
        server.await_in_flight(1)
    assert "stopping with 1 requests unfinished" in server.log
    endless.close()


def test_swaps_under_load_lose_nothing(tmp_path):
    done = threading.Event()

    def ask(server):
        connection, factors = server.connect(), []
        while not done.is_set():
            connection.request("POST", INFER, json.dumps(ROW))
            one, two = answer_on(connection)[1]["outputs"][0]["data"]
            assert two == 2 * one
            factors.append(one)
        return factors

    with Server(saved(scaling(1), tmp_path, "m")) as server, ThreadPoolExecutor() as pool:
        clients = [pool.submit(ask, server) for _ in range(4)]
        try:
            assert server.reload() == "note: no model has changed\n"
            for factor in range(2, 102):
                saved(scaling(factor), tmp_path, "m")
                assert server.reload() == 'note: swapped model "m"\n'
                assert server.call(INFER, ROW)[1]["outputs"][0]["data"][0] == factor
            (tmp_path / "m.troupe").write_text("half a file")
            assert "the old model goes on serving" in server.reload()
            assert server.call(INFER, ROW)[1]["outputs"][0]["data"][0] == 101
        finally:
            done.set()
        for factors in (client.result() for client in clients):
            assert factors == sorted(factors) and factors
        assert server.metric("troupe_reloads_total", result="swapped") == 100


def test_models_run_on_workers(model):
    with (
        troupe.Worker(address="127.0.0.1:0") as worker,
        Server(model, f"--workers={worker.address}") as server,
    ):
        assert server.call(INFER, ROW)[1]["outputs"][0]["data"] == [2, 4]
