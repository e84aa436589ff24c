"""Starts `troupe serve`, and talks to it in plain HTTP."""

import http.client
import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import openai
import tritonclient.http as triton
from prometheus_client.parser import text_string_to_metric_families

import troupe
from models import PATIENCE

#: The variable names another build, such as one with a sanitizer.
COMMAND = os.environ.get("TROUPE_COMMAND", Path(troupe.__file__).parent / "bin/troupe")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "TROUPE_API_KEY"}


def eventually(condition):
    limit = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < limit
        time.sleep(0.005)


def refusal(*arguments):
    """The exit status and the message of a server that does not start."""
    ended = subprocess.run(
        [COMMAND, "serve", *arguments],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        env=ENVIRONMENT,
    )
    return ended.returncode, ended.stderr


class Server:
    def __init__(self, *arguments):
        self.process = subprocess.Popen(
            [COMMAND, "serve", "--listen=127.0.0.1:0", "--threads=2", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=ENVIRONMENT,
        )
        line = self.process.stdout.readline()
        assert line.startswith("listening on 127.0.0.1:"), self.process.stderr.read()
        self.address = line.split()[-1]
        self.port = int(self.address.split(":")[1])
        #: All of standard error that has not been read, once it has ended.
        self.log = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        # A second signal ends the requests that a test has left.
        self.process.send_signal(signal.SIGINT)
        self.log = self.process.communicate(timeout=PATIENCE)[1]
        assert self.process.returncode == 0, self.log

    def triton(self, **options):
        return triton.InferenceServerClient(self.address, network_timeout=PATIENCE, **options)

    def openai(self, key="none"):
        return openai.OpenAI(
            base_url=f"http://{self.address}/v1", api_key=key, max_retries=0, timeout=PATIENCE
        )

    def connect(self):
        return http.client.HTTPConnection(self.address, timeout=PATIENCE)

    def send(self, path, body=None, **headers):
        """Returns the connection, without waiting for the response."""
        connection = self.connect()
        text = json.dumps(body) if isinstance(body, dict) else body
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, text, named)
        return connection

    def call(self, path, body=None, **headers):
        return answer_on(self.send(path, body, **headers))

    def exchange(self, data):
        """All that it answers to these bytes before it closes the connection."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE) as link:
            link.sendall(data)
            return link.makefile("rb").read().decode()

    def metric(self, name, **labels):
        text = self.send("/metrics").getresponse().read().decode()
        samples = (
            each for family in text_string_to_metric_families(text) for each in family.samples
        )
        return sum(
            each.value
            for each in samples
            if each.name == name and labels.items() <= each.labels.items()
        )

    def await_in_flight(self, count):
        eventually(lambda: self.metric("troupe_requests_in_flight") == count)

    def reload(self):
        self.process.send_signal(signal.SIGHUP)
        return self.process.stderr.readline()


def answer_on(connection):
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def tensor(name, datatype, shape, data):
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def counting_to(count, **parameters):
    return {"inputs": [tensor("count", "INT64", [], [count])], "parameters": parameters}


def saved(graph, folder, name):
    """The argument that serves the graph under this name."""
    graph.save(folder / f"{name}.troupe")
    return f"{name}={folder / name}.troupe"
