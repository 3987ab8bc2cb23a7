"""Runs a program that makes load, and watches it and the broker from outside."""

import contextlib
import json
import os
import resource
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import processes
from .brokers import Broker
from .processes import Failure

Figures = dict[str, float]
Results = dict[str, Figures]
Process = subprocess.Popen[str]

GENERATOR_CORE = 1
CLIENTS = Path(__file__).parent / "clients"
DEBIAN_JARS = os.pathsep.join(f"/usr/share/java/{name}.jar" for name in ("amqp-client", "slf4j-api", "slf4j-nop"))
STOCK_CLIENTS = {
    "pika": [sys.executable, str(CLIENTS / "pika_load.py")],
    "java": ["java", "-cp", os.environ.get("CLASSPATH", DEBIAN_JARS), str(CLIENTS / "JavaLoad.java")],
}


class Generator:
    def __init__(self, program: str, pinned: bool) -> None:
        self.program = processes.find_program(program)
        self.pinning = processes.on_core(GENERATOR_CORE, pinned)
        # The brokers inherit this, and need it for the idle connections.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))

    def started(
        self, broker: Broker, arguments: str, yielding: bool = False
    ) -> contextlib.AbstractContextManager[Process]:
        """Starts `leveret bench`. One that is `yielding` gives way at once to another on its core."""
        words = shlex.split(arguments)
        if "--tls" in words:
            words.remove("--tls")
            words += ["--url", broker.tls_url, "--ca-file", str(broker.certificate)]
        else:
            words += ["--url", broker.url]
        return self._started([*(["chrt", "--idle", "0"] if yielding else []), self.program, "bench", *words, "--json"])

    def run(self, broker: Broker, arguments: str, seconds: float | None = None) -> Figures:
        """`arguments` are those of `leveret bench`, or begin with the name of a stock client."""
        name, *rest = arguments.split()
        starting: contextlib.AbstractContextManager[Process]
        if name in STOCK_CLIENTS:
            starting = self._started([*STOCK_CLIENTS[name], broker.url, str(seconds), *rest])
        else:
            starting = self.started(broker, f"{arguments} --duration {seconds}" if seconds else arguments)
        with starting as process:
            return _watch(broker, process)

    @contextlib.contextmanager
    def _started(self, command: list[str]) -> Iterator[Process]:
        pipe = subprocess.PIPE
        with subprocess.Popen([*self.pinning, *command], stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
            try:
                yield process
            finally:
                process.kill()


def await_line(process: Process, wanted: str) -> None:
    assert process.stderr
    line = "the generator ended"
    for line in map(str.strip, process.stderr):
        if line == wanted:
            return
    raise Failure(line)


def finish(process: Process) -> None:
    assert process.stderr
    complaints = process.stderr.read()
    if process.wait() != 0:
        raise Failure(complaints.strip())


def read_report(process: Process) -> dict[str, Any]:
    assert process.stdout
    report: dict[str, Any] = json.loads(process.stdout.read())
    return report


def latencies(report: dict[str, Any]) -> Figures:
    micros = report.get("latency_micros")
    return {f"{name}_micros": micros[name] for name in ("p50", "p99", "p999")} if micros else {}


def _watch(broker: Broker, process: Process) -> Figures:
    """CPU time is read at the generator's milestones, which leaves out set-up and warm-up."""
    pids = broker.pids()
    await_line(process, "timing started")
    broker_before, generator_before = processes.cpu_seconds(pids), processes.cpu_seconds([process.pid])
    await_line(process, "timing ended")
    broker_seconds = processes.cpu_seconds(pids) - broker_before
    generator_seconds = processes.cpu_seconds([process.pid]) - generator_before
    finish(process)
    report = read_report(process)
    count, seconds = report["count"], report["seconds"]
    if not count:
        raise Failure(f"nothing was done in {seconds:.1f} s")
    figures = {
        "rate": count / seconds,
        "broker_cpu_micros": broker_seconds * 1e6 / count,
        "broker_busy_percent": broker_seconds * 100 / seconds,
        "generator_busy_percent": generator_seconds * 100 / seconds,
    }
    figures |= {key: report[key] for key in ("rebind_rate", "body_bytes") if report.get(key)}
    return figures | latencies(report)
