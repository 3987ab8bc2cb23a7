"""The HTTP and metrics ports, and how they share the connections that there are."""

import contextlib
import json
import socket
import struct
import subprocess

import pytest
from pika import spec

from support.api import http_get
from support.broker import BINARY, FREE_PORT, HOST, clean_environment, port
from support.commands import Ctl, refusal
from support.waiting import DEADLINE_SECONDS, wait_for
from support.wire import PROTOCOL_HEADER

pytestmark = pytest.mark.leveret_only


def test_api_needs_a_login_and_the_metrics_port_does_not(broker):
    assert http_get(port(broker, "http"), "/api/overview")[0] == 200
    assert http_get(port(broker, "http"), "/api/overview", login="")[0] == 401
    assert http_get(port(broker, "metrics"), "/metrics", login="")[0] == 200
    assert http_get(port(broker, "metrics"), "/api/overview")[0] == 404


def test_api_knows_the_files_and_the_mechanisms(start_broker):
    broker = start_broker('log_file = "own.log"\n[login]\nmechanisms = ["PLAIN"]')
    (node,) = json.loads(http_get(port(broker, "http"), "/api/nodes")[1])
    assert node["db_dir"] == str(broker.data_dir)
    assert node["config_files"] == [str(broker.directory / "leveret.toml")]
    assert node["log_files"] == [str(broker.directory / "own.log"), "<stdout>"]
    assert [mechanism["name"] for mechanism in node["auth_mechanisms"]] == ["PLAIN"]


def test_broker_with_suspended_listeners_is_not_ready(broker, ctl):
    path = "/api/health/checks/ready-to-serve-clients"
    for command, status in [("suspend_listeners", 503), ("resume_listeners", 200)]:
        ctl(command)
        assert http_get(port(broker, "http"), path)[0] == status
    assert broker.channel().is_open


def test_process_is_not_reachable_from_the_network(broker):
    assert http_get(port(broker, "http"), "/api/leveret/process")[0] == 404


@pytest.mark.parametrize("protocol", ["http", "metrics"])
def test_taken_port_stops_the_start(tmp_path, protocol):
    with socket.create_server((HOST, 0)) as taken:
        address = f"{HOST}:{taken.getsockname()[1]}"
        assert address in refusal(tmp_path, f"--{protocol}-listen={address}")


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"GET /api/overview HTTP/1.1\r\nhost:",
        b"GET /api/overview HTTP/1.1\r\nhost: x\r\n\r\n",
        b"PUT /api/vhosts/v HTTP/1.1\r\nauthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n"
        b"content-type: application/json\r\ncontent-length: 9\r\n\r\n{",
    ],
    ids=["silent", "half a head", "idle", "half a body"],
)
def test_stalled_http_connection_is_closed(start_broker, sent):
    broker = start_broker("[limits]\nhttp_timeout_ms = 200")
    with socket.create_connection((HOST, port(broker, "http")), DEADLINE_SECONDS) as client:
        client.sendall(sent)
        assert not client.makefile("rb").read().startswith(b"HTTP/1.1 2")


def test_all_else_answers_when_clients_hold_every_connection(start_broker, etc, dial):
    broker = start_broker(env=etc({"rabbitmq.conf": "connection_max = 1"}))
    broker.connect()
    late = dial(broker)
    late.log_in()
    late.tune()
    late.send(spec.Connection.Open("/"), 0)
    late.expect_connection_close(530, "node connection limit (1) is reached")
    assert http_get(port(broker, "http"), "/api/overview")[0] == 200
    assert http_get(port(broker, "metrics"), "/metrics")[0] == 200
    assert Ctl(broker).rows("list_connections", "user") == [["guest"]]


def test_a_crowd_at_one_port_shuts_no_other(start_broker):
    def crowd(protocol, number):
        for _ in range(100):
            held.enter_context(socket.create_connection((HOST, number)))
        wait_for(lambda: f'is reached protocol="{protocol}"' in broker.log)

    broker = start_broker(wrapper=["prlimit", "--nofile=100:100"])
    with contextlib.ExitStack() as held:
        crowd("amqp", broker.port)
        assert http_get(port(broker, "http"), "/api/overview")[0] == 200
        crowd("http", port(broker, "http"))
        assert http_get(port(broker, "metrics"), "/metrics")[0] == 200


@pytest.mark.parametrize("sent", [b"", PROTOCOL_HEADER])
def test_probe_that_ends_in_a_reset_gives_no_warning(start_broker, sent):
    broker = start_broker('log_level = "debug"')
    for number in (port(broker, "http"), broker.port):
        with socket.create_connection((HOST, number), DEADLINE_SECONDS) as probe:
            if sent and number == broker.port:
                probe.sendall(sent)
                probe.recv(1)
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wait_for(lambda: "connection closed before a login" in broker.log)
    assert "WARN" not in broker.log


def run_until_started(program, tmp_path, *protocols):
    """Starts a broker and shuts it down, and gives its log, read as JSON."""
    flags = [f"--{name}-listen={FREE_PORT}" for name in protocols]
    variables = clean_environment(LEVERET_DATA_DIR=str(tmp_path / "d"), LEVERET_LOG_FORMAT="json")
    log = tmp_path / "log"
    with log.open("w") as output:
        process = subprocess.Popen([program, *flags], stdout=output, env=variables)
    try:
        wait_for(lambda: "Server startup complete" in log.read_text())
        subprocess.run([BINARY, "ctl", "shutdown"], env=variables, check=True)
        events = [json.loads(line) for line in log.read_text().splitlines()]
        assert events[-1]["message"] == "stopped"
        assert process.wait(DEADLINE_SECONDS) == 0
        return events
    finally:
        process.kill()


def test_json_log_from_the_server_link(tmp_path, link):
    events = run_until_started(link("rabbitmq-server"), tmp_path, "amqp", "http", "metrics")
    listening = [event["protocol"] for event in events if event["message"] == "listening"]
    assert listening == ["amqp", "http", "metrics"]


def test_default_metrics_port_is_given_up(tmp_path):
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # It is taken already.
            held.enter_context(socket.create_server((HOST, 15692)))
        events = run_until_started(BINARY, tmp_path, "amqp", "http")
    assert any(event["level"] == "WARN" and "15692" in event["message"] for event in events)
