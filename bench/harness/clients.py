"""Many HTTP clients on one thread, which takes as little as it can from the server's cores."""

import json
import selectors
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from harness.running import PROGRAMS


@dataclass
class Server:
    process: "subprocess.Popen[str]"
    port: int

    def connect(self) -> socket.socket:
        link = socket.create_connection(("127.0.0.1", self.port))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return link

    def status(self, name: str) -> int:
        """A figure of the process, such as "Threads", or "VmRSS" in kB."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


@contextmanager
def serving(*arguments: str) -> Iterator[Server]:
    command = [str(PROGRAMS / "troupe"), "serve", "--listen=127.0.0.1:0", *arguments]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout is not None
        try:
            yield Server(process, int(process.stdout.readline().rpartition(":")[2]))
        finally:
            process.kill()


def post(path: str, body: object, binary: bytes = b"") -> bytes:
    text = json.dumps(body).encode()
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text) + len(binary)}\r\n"
    )
    if binary:
        head += f"Inference-Header-Content-Length: {len(text)}\r\n"
    return f"{head}\r\n".encode() + text + binary


def is_whole(response: bytes | bytearray) -> bool:
    head, gap, _ = response[:512].partition(b"\r\n\r\n")
    if b"Content-Length: " not in head or not gap:
        return response.endswith(b"\r\n0\r\n\r\n")
    length = int(head.partition(b"\nContent-Length: ")[2].partition(b"\r")[0])
    return len(response) == len(head) + len(gap) + length


@dataclass
class Clients:
    """Each request goes over a connection that is free, or over a new one."""

    server: Server
    #: Gets each request's number and its response, which is empty if the connection broke.
    on_response: Callable[[int, bytes], None]
    _free: list[socket.socket] = field(default_factory=list)
    _busy: selectors.BaseSelector = field(default_factory=selectors.DefaultSelector)

    @property
    def in_flight(self) -> int:
        return len(self._busy.get_map())

    def send(self, number: int, request: bytes) -> None:
        link = self._free.pop() if self._free else self.server.connect()
        link.sendall(request)
        self._busy.register(link, selectors.EVENT_READ, (number, bytearray()))

    def receive(self, timeout: float | None = None) -> None:
        for key, _ in self._busy.select(timeout):
            link, (number, response) = key.fileobj, key.data
            assert isinstance(link, socket.socket)
            try:
                piece = link.recv(1 << 18)
            except ConnectionError:
                piece = b""
            response += piece
            if piece and not is_whole(response):
                continue
            self._busy.unregister(link)
            if piece and b"Connection: keep-alive" in response[:512]:
                self._free.append(link)
            else:
                link.close()
            self.on_response(number, bytes(response) if piece else b"")

    def run(self, requests: Iterator[bytes], at_once: int) -> float:
        """Returns the seconds until all have been answered."""
        start = time.perf_counter()
        try:
            for number, request in enumerate(requests):
                while self.in_flight >= at_once:
                    self.receive()
                self.send(number, request)
        finally:
            self.finish()
        return time.perf_counter() - start

    def finish(self) -> None:
        while self.in_flight:
            self.receive()
        while self._free:
            self._free.pop().close()
