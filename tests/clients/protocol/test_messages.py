"""Bodies and properties arrive as they were published."""

import random
import struct
from datetime import UTC, datetime
from decimal import Decimal

import pika
import pytest
from pika import spec

from support.errors import channel_error
from support.messages import MIB, Consumer, get
from support.wire import (
    BODY,
    FRAME_MAX,
    FRAME_OVERHEAD,
    frame,
    headers_property,
    publish_start,
    sized,
)

FULL_FRAME = FRAME_MAX - FRAME_OVERHEAD


def random_body(size):
    return random.Random(size).randbytes(size)


@pytest.mark.parametrize("size", [0, 1, FULL_FRAME, FULL_FRAME + 1, 2 * FULL_FRAME, 16 * MIB])
def test_body_survives_get_and_deliver(channel, queue, size):
    body = random_body(size)
    channel.basic_publish("", queue, body)
    fetched = get(channel, queue)
    assert fetched.body == body
    channel.basic_reject(fetched.method.delivery_tag)
    assert Consumer(channel, queue).wait(1)[0].body == body


@pytest.mark.parametrize("small", [pytest.param(4096, marks=pytest.mark.leveret_only), 8192])
@pytest.mark.parametrize("small_side", ["publisher", "consumer"])
def test_each_side_has_its_own_frame_max(broker, dial, queue, small, small_side):
    sizes = {"publisher": FRAME_MAX, "consumer": FRAME_MAX, small_side: small}
    publisher = dial(broker).open(frame_max=sizes["publisher"])
    consumer = dial(broker).open(frame_max=sizes["consumer"])
    consumer.call(spec.Basic.Consume(queue=queue, no_ack=True))
    for size in (small - FRAME_OVERHEAD, small - FRAME_OVERHEAD + 1, 300_000):
        publisher.publish(queue, random_body(size))
        assert consumer.read_delivery().body == random_body(size)


def test_body_may_come_in_tiny_frames(channel, queue, wire):
    body = random_body(1000)
    wire.write(publish_start(queue, len(body)), *(frame(BODY, 1, bytes([byte])) for byte in body))
    assert get(channel, queue).body == body


def test_acking_one_copy_of_a_large_body_leaves_the_others(channel):
    body = random_body(3 * FRAME_MAX)
    for queue in "abc":
        channel.queue_declare(queue, durable=True)
        channel.queue_bind(queue, "amq.fanout")
    channel.basic_publish("amq.fanout", "", body, pika.BasicProperties(delivery_mode=2))
    for queue in "abc":
        message = get(channel, queue)
        assert message.body == body
        channel.basic_ack(message.method.delivery_tag)


def test_every_property_is_kept(broker, channel, queue):
    properties = pika.BasicProperties(
        content_type="application/json",
        content_encoding="",
        headers={
            "text": "é",
            "bytes": b"\xff\x00",
            "flag": True,
            "negative": -7,
            "large": 1 << 40,
            "price": Decimal("19.99"),
            "time": datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC),
            "nothing": None,
            "list": [1, "two", [3]],
            "table": {"inner": {"empty": {}}},
        },
        delivery_mode=2,
        priority=3,
        correlation_id="c" * 255,
        reply_to="replies",
        expiration="600000",
        message_id="m-1",
        timestamp=1_600_000_000,
        type="item.price",
        user_id=broker.user,
        app_id="shop",
    )
    channel.basic_publish("", queue, b"{}", properties)
    assert vars(get(channel, queue).properties) == vars(properties)


def echo_headers(wire, queue, entries):
    wire.call(spec.Basic.Consume(queue=queue, no_ack=True))
    wire.publish(queue, b"", headers_property(entries))
    return wire.read_delivery().properties


def test_every_field_type_is_kept_exactly(queue, wire):
    values = {
        b"A": sized(b"b\x01V"),
        b"B": b"\xff",
        b"D": struct.pack(">BI", 2, 1999),
        b"F": sized(b"\x01zV\x01aV"),
        b"I": struct.pack(">i", -3),
        b"S": sized(b"text"),
        b"T": struct.pack(">Q", 1_600_000_000),
        b"V": b"",
        b"b": struct.pack(">b", -1),
        b"d": struct.pack(">d", 0.1),
        b"f": struct.pack(">f", 0.5),
        b"i": struct.pack(">I", 4_000_000_000),
        b"l": struct.pack(">q", -4),
        b"s": struct.pack(">h", -2),
        b"t": b"\x01",
        b"u": struct.pack(">H", 65535),
        b"x": sized(b"\xff\x00"),
    }
    entries = b"".join(b"\x01" + kind + kind + value for kind, value in values.items())
    assert echo_headers(wire, queue, entries) == headers_property(entries)


@pytest.mark.leveret_only
def test_header_keys_keep_their_order_and_duplicates(queue, wire):
    entries = b"\x01zb\x01" + b"\x01ab\x02" + b"\x01zb\x03"
    assert echo_headers(wire, queue, entries) == headers_property(entries)


def test_user_id_must_be_the_publishers(broker, queue):
    text = f"user_id property set to 'other' but authenticated user was '{broker.user}'"
    with channel_error(406, text):
        broker.channel(confirm=True).basic_publish(
            "", queue, b"", pika.BasicProperties(user_id="other")
        )


def test_body_over_16_mib_closes_the_channel(broker, queue):
    channel = broker.channel(confirm=True)
    text = "message size 16777217 is larger than configured max size 16777216"
    with channel_error(406, text):
        channel.basic_publish("", queue, bytes(16 * MIB + 1))
    assert channel.connection.channel().basic_get(queue)[0] is None
