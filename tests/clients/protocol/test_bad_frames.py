"""A peer's mistake gets the protocol's error, and costs nobody else anything."""

import random
import struct

import pytest
from pika import spec

from support.messages import get
from support.queues import ready_count, wait_until_deleted
from support.wire import (
    BODY,
    HEADER,
    HEARTBEAT,
    METHOD,
    frame,
    header_frame,
    headers_property,
    method_frame,
    publish_start,
    short_string,
    sized,
)

PUBLISH = method_frame(spec.Basic.Publish(routing_key="orders"))
QOS = spec.Basic.Qos(prefetch_count=1)


def declare(name=b"q", arguments=b"\0\0\0\0"):
    return frame(METHOD, 1, struct.pack(">HHH", 50, 10, 0) + short_string(name) + b"\0" + arguments)


def publish_with(properties):
    return publish_start("orders", 0, properties)


def nested_tables(depth):
    entries = b""
    for _ in range(depth):
        entries = b"\x01kF" + sized(entries)
    return entries


# What is sent, then the reply code and the class and method that the close blames.
AS_RABBITMQ = {
    "bad frame end": (method_frame(QOS)[:-1] + b"\0", 501, (0, 0)),
    "unknown frame type": (frame(9, 1, b"x"), 501, (0, 0)),
    "frame over frame_max": (frame(BODY, 1, bytes(140_000)), 501, (0, 0)),
    "short method": (frame(METHOD, 1, struct.pack(">HHB", 50, 10, 0)), 501, None),
    "name not UTF-8": (declare(b"\xff\xfe"), 501, None),
    "method that only servers send": (method_frame(spec.Basic.QosOk()), 503, None),
    "connection method on a channel": (method_frame(spec.Connection.Open("/")), 503, None),
    "unopened channel": (method_frame(QOS, 5), 504, (60, 10)),
    "channel opened twice": (method_frame(spec.Channel.Open()), 504, (20, 10)),
    "channel method on channel 0": (method_frame(QOS, 0), 504, None),
    "header without a method": (header_frame(1), 505, None),
    "body without a method": (frame(BODY, 1, b"x"), 505, None),
    "body without a header": (PUBLISH + frame(BODY, 1, b"x"), 505, None),
    "method instead of a header": (PUBLISH + method_frame(QOS), 505, None),
    "method instead of a body": (publish_start("orders", 1) + method_frame(QOS), 505, None),
    "second header": (publish_start("orders", 1) + header_frame(1), 505, None),
    "heartbeat on a channel": (frame(HEARTBEAT, 1), 505, None),
    "immediate": (publish_start("orders", 0, immediate=True), 540, (60, 40)),
    "prefetch size": (method_frame(spec.Basic.Qos(prefetch_size=1)), 540, (60, 10)),
    "recover without requeue": (method_frame(spec.Basic.Recover(False)), 540, (60, 110)),
    "flow off": (method_frame(spec.Channel.Flow(False)), 540, (20, 20)),
}

# RabbitMQ drops the socket, reports an internal error, accepts these or notices them late.
UNKNOWN = (503, 540)
CORRUPT = (501, 502)
BETTER_THAN_RABBITMQ = {
    "unknown class": (frame(METHOD, 1, struct.pack(">HH", 999, 10)), UNKNOWN),
    "unknown method": (frame(METHOD, 1, struct.pack(">HH", 60, 999)), UNKNOWN),
    "empty method": (frame(METHOD, 1), CORRUPT),
    "4 GiB frame announced": (struct.pack(">BHI", BODY, 1, 0xFFFF_FFFF), (501,)),
    "argument of unknown type": (declare(arguments=sized(b"\x01k?")), CORRUPT),
    "argument cut short": (declare(arguments=sized(b"\x01kS\xff\xff\xff\xff")), CORRUPT),
    "arguments longer than the frame": (declare(arguments=b"\xff\xff\xff\xff"), CORRUPT),
    "arguments nested too deeply": (declare(arguments=sized(nested_tables(10_000))), CORRUPT),
    "short content header": (PUBLISH + frame(HEADER, 1, b"\x00\x3c"), CORRUPT),
    "property flagged but absent": (publish_with(b"\x80\x00"), CORRUPT),
    "property cut short": (publish_with(b"\x80\x00\x09text"), CORRUPT),
    "header of unknown type": (publish_with(headers_property(b"\x01k?")), CORRUPT),
    "headers nested too deeply": (publish_with(headers_property(nested_tables(10_000))), CORRUPT),
    "body longer than announced": (publish_start("orders", 1) + frame(BODY, 1, b"xx"), (501, 505)),
}


def assert_unharmed(channel, queue):
    assert ready_count(channel, queue) == 0
    channel.basic_publish("", queue, b"intact")
    assert get(channel, queue).body == b"intact"


@pytest.mark.parametrize("case", AS_RABBITMQ)
def test_mistake_closes_only_that_connection(channel, queue, wire, case):
    sent, code, blamed = AS_RABBITMQ[case]
    wire.write(sent)
    close = wire.expect_connection_close(code)
    assert blamed in (None, (close.class_id, close.method_id))
    assert_unharmed(channel, queue)


@pytest.mark.leveret_only
@pytest.mark.parametrize("case", BETTER_THAN_RABBITMQ)
def test_corrupt_input_is_answered_with_a_close(channel, queue, wire, case):
    sent, codes = BETTER_THAN_RABBITMQ[case]
    wire.write(sent)
    wire.expect_connection_close(*codes)
    assert_unharmed(channel, queue)


def test_socket_is_released_after_close_ok(channel, queue, wire):
    wire.send(spec.Channel.Open())
    wire.expect_connection_close(504)
    wire.publish(queue, b"too late")
    wire.send(spec.Connection.CloseOk(), 0)
    assert wire.read_to_end() == b""
    assert_unharmed(channel, queue)


def test_socket_cut_in_the_middle_of_a_body_queues_nothing(channel, queue, wire):
    wire.call(spec.Queue.Declare(queue="witness", auto_delete=True))
    wire.call(spec.Basic.Consume(queue="witness"))
    wire.publish(queue, b"whole")
    assert get(channel, queue, auto_ack=True).body == b"whole"
    wire.write(publish_start(queue, 3000), frame(BODY, 1, bytes(1000)))
    wire.write(frame(BODY, 1, bytes(2000))[:500])
    wire.cut()
    wait_until_deleted(channel.connection, "witness")
    assert_unharmed(channel, queue)


def test_mangled_conversations_harm_nobody_else(broker, channel, queue, dial):
    conversation = b"".join(
        [
            method_frame(spec.Queue.Declare(queue="mangled", arguments={"a": [1, {"b": "c"}]})),
            method_frame(spec.Queue.Bind(queue="mangled", exchange="amq.topic", routing_key="a.#")),
            method_frame(spec.Basic.Consume(queue="mangled")),
            publish_start("a.b", 4, headers_property(nested_tables(3)), exchange="amq.topic"),
            frame(BODY, 1, b"body"),
            method_frame(spec.Basic.Nack(0, multiple=True, requeue=False)),
        ]
    )
    generator = random.Random(1)
    for _ in range(150):
        mangled = bytearray(conversation)
        mangled[generator.randrange(len(mangled))] = generator.randrange(256)
        dial(broker).open().write(mangled)
    assert_unharmed(channel, queue)
