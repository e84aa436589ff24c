"""Workers on machines of their own: network namespaces around a switch with a rate and a delay."""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from harness.running import PROGRAMS, Command

TROUPE = PROGRAMS / "troupe"
PORT = 7400
CLONE_NEWNET = 0x40000000


def _enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


def core_of(machine: int) -> int:
    """Machines take turns with two cores, so every other one shares a core."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    return cores[(machine - 1) % len(cores)]


@dataclass
class Lan:
    """Machine 0 is the client. Each other has a worker with one thread and one core."""

    switch: subprocess.Popen[str]
    namespaces: list[str]
    certificates: Path
    workers: dict[int, subprocess.Popen[str]] = field(default_factory=dict)

    def tell(self, command: str) -> int:
        """Has the switch "cut N", "mend N" or "count". Gives the bytes that it has carried."""
        assert self.switch.stdin is not None
        assert self.switch.stdout is not None
        print(command, file=self.switch.stdin, flush=True)
        return int(self.switch.stdout.readline())

    @staticmethod
    def address(machine: int) -> str:
        return f"10.0.0.{machine + 1}:{PORT}"

    def start(self, machine: int, *flags: str) -> None:
        """In place of the worker that it has."""
        self.stop(machine)
        place: Command = ["nsenter", f"--net={self.namespaces[machine]}"]
        place += ["taskset", "--cpu-list", str(core_of(machine))]
        own = [f"--listen={self.address(machine)}", f"--tls={self.certificates}", "--threads=1"]
        worker = self.workers[machine] = subprocess.Popen(
            [*place, TROUPE, "worker", *own, *flags], stdout=subprocess.PIPE, text=True
        )
        assert worker.stdout is not None
        if not worker.stdout.readline().startswith("listening"):
            raise RuntimeError(f"the worker on machine {machine} did not start")

    def stop(self, machine: int) -> None:
        if worker := self.workers.pop(machine, None):
            with worker:
                worker.kill()

    def flags(self, *machines: int) -> list[str]:
        """For a client of those machines."""
        return ["--workers=" + ",".join(map(self.address, machines)), f"--tls={self.certificates}"]


@contextmanager
def connected(folder: Path, workers: int = 2, megabits: int = 1000) -> Iterator[Lan]:
    """The round trip is 1 ms. Meanwhile this thread, and all that it starts, is on machine 0."""
    certificates = folder / "certificates"
    if not certificates.exists():
        subprocess.run([TROUPE, "certs", certificates], check=True, stdout=subprocess.DEVNULL)
    command: Command = [PROGRAMS / "switch", f"--machines={workers + 1}", f"--megabits={megabits}"]
    with ExitStack() as stack:
        switch = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        assert switch.stdout is not None
        namespaces = [switch.stdout.readline().strip() for _ in range(workers + 1)]
        if not all(namespaces):
            raise RuntimeError("making network namespaces needs root, and /dev/net/tun")
        for machine, namespace in enumerate(namespaces):
            steps = f"address add 10.0.0.{machine + 1}/24 dev cable\nlink set cable up mtu 9000\n"
            inside = ["nsenter", f"--net={namespace}", "ip", "-batch", "-"]
            subprocess.run(inside, input=steps, text=True, check=True)
        home = stack.enter_context(Path("/proc/thread-self/ns/net").open())
        stack.callback(_enter, home.fileno())
        _enter(stack.enter_context(Path(namespaces[0]).open()).fileno())
        lan = Lan(switch, namespaces, certificates)
        for machine in range(1, workers + 1):
            stack.callback(lan.stop, machine)
            lan.start(machine)
        yield lan
