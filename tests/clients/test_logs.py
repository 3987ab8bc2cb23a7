"""The log says who connected and why a connection closed."""

import re

import pytest
from pika import spec

from harness import wait_for

pytestmark = pytest.mark.leveret_only


def peer_of(wire):
    return "peer={}:{}".format(*wire.socket.getsockname())


def logged(broker, event, peer):
    def find():
        lines = broker.log.splitlines()
        return next((line for line in lines if event in line and peer in line.split()), None)

    return wait_for(find)


def test_open_and_close_name_the_peer_user_and_vhost(broker, wire):
    peer = peer_of(wire)
    wire.call(spec.Connection.Close(200, "bye", 0, 0), 0)
    wire.cut()
    for event in ("connection opened", "connection closed"):
        line = logged(broker, event, peer)
        assert re.search(r'user="?guest\b', line)
        assert re.search(r'vhost="?/', line)


def test_each_way_to_close_has_its_own_reason(broker, dial):
    polite, cut, wrong = wires = [dial(broker).open() for _ in range(3)]
    peers = [peer_of(wire) for wire in wires]
    polite.call(spec.Connection.Close(200, "bye", 0, 0), 0)
    cut.cut()
    wrong.send(spec.Channel.Open())
    wrong.expect_connection_close(504)
    wrong.send(spec.Connection.CloseOk(), 0)
    polite.cut()

    lines = [logged(broker, "connection closed", peer) for peer in peers]
    reasons = [re.search(r'reason=("[^"]*"|.*?(?= \w+=|$))', line)[1] for line in lines]
    assert len(set(reasons)) == 3
    assert "second 'channel.open' seen" in reasons[2]


def test_client_text_cannot_break_a_line_or_leak_a_password(broker, dial):
    stranger = dial(broker)
    stranger.log_in(response=b"\0who\nforged\0hunter2")
    stranger.expect_connection_close(403)
    stranger.cut()
    leaver = dial(broker).open()
    peer = peer_of(leaver)
    leaver.call(spec.Connection.Close(200, "bye\nforged", 0, 0), 0)
    leaver.cut()
    logged(broker, "connection closed", peer)
    broker.stop()

    assert "hunter2" not in broker.log
    for line in broker.log.splitlines():
        assert re.match(r"\d{4}-\d\d-\d\dT[\d:.]+Z +(INFO|WARN|ERROR) ", line), line
