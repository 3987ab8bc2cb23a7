"""From the protocol header to connection.open-ok."""

import pytest
from pika import spec

from support.wire import PROTOCOL_HEADER, method_frame


def test_start_announces_what_clients_switch_features_on(broker, dial):
    start = dial(broker).greet()
    assert (start.version_major, start.version_minor) == (0, 9)
    assert {b"PLAIN", b"AMQPLAIN"} <= set(start.mechanisms.split())
    assert start.server_properties["product"] == "RabbitMQ"
    assert start.server_properties["version"] == "4.2.5"
    for capability in (
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
        "per_consumer_qos",
        "publisher_confirms",
    ):
        assert start.server_properties["capabilities"][capability] is True


@pytest.mark.leveret_only
def test_start_also_says_that_this_is_leveret(broker, dial):
    properties = dial(broker).greet().server_properties
    assert "Leveret" in properties["platform"]
    assert "Leveret" in properties["information"]
    assert properties["leveret_version"]


def test_default_tuning(broker, dial):
    wire = dial(broker)
    wire.log_in()
    offer = wire.tune()
    assert (offer.channel_max, offer.frame_max, offer.heartbeat) == (2047, 131072, 60)


def test_other_protocol_version_is_told_ours(broker, dial):
    wire = dial(broker)
    wire.write(b"AMQP\x00\x00\x09\x02")
    assert wire.read_to_end() == PROTOCOL_HEADER


def test_greeting_of_amqp_0_9_is_served(broker, dial):
    wire = dial(broker)
    wire.write(b"AMQP\x01\x01\x00\x09")
    start = wire.expect(spec.Connection.Start, 0)
    assert (start.version_major, start.version_minor) == (0, 9)
    wire.send(spec.Connection.StartOk({}, "PLAIN", f"\0{broker.user}\0{broker.password}"), 0)
    wire.tune()
    wire.call(spec.Connection.Open(broker.vhost), 0)


def test_other_protocol_gets_a_header_and_is_dropped(broker, dial):
    wire = dial(broker)
    wire.write(b"GET / HT")
    answer = wire.read_to_end()
    assert answer.startswith(b"AMQP")
    assert len(answer) == len(PROTOCOL_HEADER)


def test_handshake_may_arrive_one_byte_at_a_time(broker, dial):
    wire = dial(broker)
    login = f"\0{broker.user}\0{broker.password}"
    for message, reply in (
        (PROTOCOL_HEADER, spec.Connection.Start),
        (method_frame(spec.Connection.StartOk({}, "PLAIN", login), 0), spec.Connection.Tune),
    ):
        for byte in message:
            wire.write(bytes([byte]))
        wire.expect(reply)


def test_broken_handshakes_never_open(broker, dial):
    """The cases run side by side, because a broker may pause before it drops each socket."""
    wires = {}

    def case(name):
        wires[name] = dial(broker)
        return wires[name]

    case("unknown mechanism").log_in("TELEPATHY")
    case("malformed PLAIN").log_in("PLAIN", b"guest")
    case("malformed AMQPLAIN").log_in("AMQPLAIN", b"\x05LOG")
    case("bad login, no failure close").log_in(response=b"\0guest\0wrong", capabilities={})
    case("no login").greet()
    for name, tuning in {
        "tiny frame_max": {"frame_max": 512},
        "frame_max over the offer": {"frame_max": 1 << 20},
        "channel_max over the offer": {"channel_max": 4000},
    }.items():
        case(name).log_in()
        wires[name].tune(**tuning)

    for wire in wires.values():
        wire.send(spec.Connection.Open(broker.vhost), 0)
    open_ok = b"\x00\x0a\x00\x29"
    for name, wire in wires.items():
        assert open_ok not in wire.read_to_end(), name
    assert broker.channel().is_open
