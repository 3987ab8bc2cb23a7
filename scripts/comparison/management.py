"""Times the HTTP API, the metrics and the commands on a broker with many queues and connections."""

import base64
import json
import statistics
import time
import urllib.request
from collections.abc import Callable
from functools import partial

from . import processes, rows
from .brokers import HOST, Broker
from .generator import Generator, Results
from .processes import Failure

# Each connection has a queue of its own, and the import declares as many again.
CONNECTIONS = (500, 5000)
# RabbitMQ's listings know of an object only once it has reported its statistics.
STATISTICS_SECONDS = 10
POLLING_SECONDS = 10
QUEUE_PAGE = "/api/queues?page=1&page_size=100"
REQUESTS = {
    "overview": "/api/overview",
    "all queues": "/api/queues",
    "a page of queues": QUEUE_PAGE,
    "all connections": "/api/connections",
}
SCRAPES = {"scrape": "/metrics", "scrape of each object": "/metrics/per-object"}
COMMANDS = {"ctl status": ["status"], "ctl list_queues": ["list_queues"], "ctl list_connections": ["list_connections"]}
OPERATIONS = ["import", *REQUESTS, *SCRAPES, *COMMANDS]


def _request(port: int, path: str, body: bytes | None = None) -> None:
    login = base64.b64encode(b"guest:guest").decode()
    headers = {"authorization": f"Basic {login}", "content-type": "application/json"}
    request = urllib.request.Request(f"http://{HOST}:{port}{path}", body, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        request, timeout=rows.PATIENCE_SECONDS
    ) as response:
        response.read()


def _time(action: Callable[[], None], runs: int = 3) -> dict[str, float]:
    """The median, or a single run of something that takes seconds."""
    samples: list[float] = []
    while len(samples) < runs and sum(samples) < 1:
        start = time.monotonic()
        action()
        samples.append(time.monotonic() - start)
    return {"milliseconds": statistics.median(samples) * 1000}


def _definitions(queue_count: int) -> bytes:
    names = [f"imported-{number}" for number in range(queue_count)]
    common = {"vhost": "/", "arguments": {}}
    binding = common | {"source": "amq.topic", "destination_type": "queue"}
    queues = [common | {"name": name, "durable": True, "auto_delete": False} for name in names]
    bindings = [binding | {"destination": name, "routing_key": f"{name}.#"} for name in names]
    return json.dumps({"queues": queues, "bindings": bindings}).encode()


def _polling_percent(broker: Broker) -> float:
    """What a dashboard and a scraper take from the broker's core, and so from the message path."""
    before = processes.cpu_seconds(broker.pids())
    for _ in range(POLLING_SECONDS):
        _request(broker.http_port, REQUESTS["overview"])
        _request(broker.http_port, QUEUE_PAGE)
        _request(broker.metrics_port, SCRAPES["scrape"])
        time.sleep(1)
    return (processes.cpu_seconds(broker.pids()) - before) * 100 / POLLING_SECONDS


def measure(broker: Broker, generator: Generator) -> Results:
    broker.managed = True
    return {
        rows.sized_key(name, count): figures
        for count in CONNECTIONS
        for name, figures in _measure(broker, generator, count).items()
    }


def _measure(broker: Broker, generator: Generator, connections: int) -> Results:
    broker.start_fresh()
    results = {
        "import": _time(partial(_request, broker.http_port, "/api/definitions", _definitions(connections)), runs=1)
    }
    with generator.started(broker, f"idle --connections {connections} {rows.PATIENCE}") as process:
        assert process.stdout
        assert process.stderr
        if not process.stdout.readline():
            raise Failure(process.stderr.read().strip())
        time.sleep(STATISTICS_SECONDS)
        results |= {name: _time(partial(_request, broker.http_port, path)) for name, path in REQUESTS.items()}
        results |= {name: _time(partial(_request, broker.metrics_port, path)) for name, path in SCRAPES.items()}
        results |= {name: _time(partial(broker.control, *command)) for name, command in COMMANDS.items()}
        if broker.starts_quickly and connections == max(CONNECTIONS):
            results["polling"] = {"percent": _polling_percent(broker)}
    return results
