"""The log says who connected and why a connection closed."""

import re

import pytest
from pika import spec

from support.waiting import wait_for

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


def test_the_debug_level_tells_what_a_connection_does_but_no_password_or_body(start_broker):
    broker = start_broker('log_level = "debug"')
    channel = broker.connect().channel()
    channel.confirm_delivery()
    channel.queue_declare("orders")
    channel.basic_publish("", "orders", b"card number")
    method, _, _ = next(channel.consume("orders"))
    channel.basic_ack(method.delivery_tag)
    wait_for(lambda: " settled " in broker.log)
    story = [
        r"received .*method=connection.start-ok",
        r'received .*channel=1 method=queue.declare .*"orders"',
        r"sent .*channel=1 method=queue.declare-ok",
        r'published .*messages=1 unroutable=0 .*first_routing_key="orders"',
        r"confirmed .*messages=1 is_ack=true",
        r"received .*method=basic.consume ",
        r"delivered .*messages=1",
        r"settled .*acked=1 requeued=0 discarded=0",
    ]
    assert re.search(r".*\n(.*\n)*?.*".join(story), broker.log), broker.log
    assert "card number" not in broker.log
    [login] = [line for line in broker.log.splitlines() if "start-ok" in line]
    assert login.endswith('fields={ mechanism: "PLAIN" }')
