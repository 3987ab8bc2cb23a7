"""Streams, read over AMQP 0-9-1."""

import datetime
import time

import pytest

from support.errors import channel_error, connection_error
from support.messages import (
    Consumer,
    bodies,
    consumer_on_new_connection,
    header,
    let_timers_run,
    numbered,
    publish,
    publish_backlog,
)
from support.queues import declare, ready_count
from support.waiting import pump_until, wait_for

pytestmark = pytest.mark.confirms


@pytest.fixture
def channel(channel):
    declare(channel, "s", "stream")
    return channel


def reader(broker, stream="s", prefetch=10_000, **arguments):
    return consumer_on_new_connection(broker, prefetch, stream, **arguments)


def read_to_end(consumer):
    """Returns the messages that come before the one whose body is `end`."""
    pump_until(consumer.channel.connection, lambda: b"end" in bodies(consumer.messages))
    return consumer.messages[: bodies(consumer.messages).index(b"end")]


def offsets(messages):
    return [header(message, "x-stream-offset") for message in messages]


def first_offset(broker, stream):
    consumer = reader(broker, stream, prefetch=1, stream_offset="first")
    [offset] = offsets(consumer.wait(1)[:1])
    consumer.channel.connection.close()
    return offset


@pytest.mark.parametrize(
    ("offset", "start"),
    [
        ("first", 0),
        ("last", 4),
        ("next", 5),
        (None, 5),
        (0, 0),
        (3, 3),
        ("1h", 0),
        (datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC), 0),
    ],
    ids=str,
)
def test_offset_chooses_the_start(broker, channel, offset, start):
    publish(channel, "s", *numbered(5))
    consumer = reader(broker, **({} if offset is None else {"stream_offset": offset}))
    publish(channel, "s", b"5", b"end")
    messages = read_to_end(consumer)
    assert bodies(messages) == numbered(6)[start:]
    assert offsets(messages) == list(range(start, 6))


def test_offset_past_the_end_waits_for_that_message(broker, channel):
    consumer = reader(broker, stream_offset=3)
    publish(channel, "s", *numbered(5), b"end")
    assert offsets(read_to_end(consumer)) == [3, 4]


@pytest.mark.parametrize("form", ["timestamp", "interval"])
def test_time_offset_skips_older_messages(broker, channel, form):
    publish(channel, "s", b"old")
    # Timestamps count whole seconds, and intervals at least one.
    boundary = int(time.time()) + 1
    since = boundary + 0.05 if form == "timestamp" else time.time() + 2.1
    wait_for(lambda: time.time() > since)
    publish(channel, "s", b"new", b"end")
    moment = datetime.datetime.fromtimestamp(boundary, datetime.UTC)
    consumer = reader(broker, stream_offset=moment if form == "timestamp" else "2s")
    assert bodies(read_to_end(consumer)) == [b"new"]


def test_acks_give_credit_and_remove_nothing(broker, channel):
    publish(channel, "s", *numbered(6))
    for _ in range(2):
        consumer = reader(broker, prefetch=2, stream_offset="first")
        for count in (2, 4, 6):
            consumer.wait(count)
            ready_count(consumer.channel, "s")
            messages = consumer.wait(count)
            assert bodies(messages) == numbered(count)
            consumer.channel.basic_ack(messages[-1].method.delivery_tag, multiple=True)
        assert not any(message.method.redelivered for message in messages)
    wait_for(lambda: ready_count(channel, "s") == 6)


def test_one_message_wakes_every_waiting_reader(broker, channel):
    readers = [reader(broker) for _ in range(3)]
    channel.queue_bind("s", "amq.topic", "#")
    publish(channel, "a.b", b"m", exchange="amq.topic", message_id="id", headers={"own": 1})
    for consumer in readers:
        [(method, properties, body)] = consumer.wait(1)
        assert (method.exchange, method.routing_key, body) == ("amq.topic", "a.b", b"m")
        assert (properties.message_id, properties.headers["own"]) == ("id", 1)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"stream_filter": "red"}, [b"red"]),
        ({"stream_filter": ["red", "blue"]}, [b"red", b"blue"]),
        ({"stream_filter": "red", "stream_match_unfiltered": True}, [b"red", b"plain"]),
        ({}, [b"red", b"green", b"plain", b"blue"]),
    ],
)
def test_filter_chooses_messages(broker, channel, arguments, expected):
    # RabbitMQ filters whole chunks. Waiting for each confirm gives each message its own.
    for colour in ("red", "green", None, "blue"):
        headers = {"x-stream-filter-value": colour} if colour else None
        publish(channel, "s", (colour or "plain").encode(), headers=headers)
    publish(channel, "s", b"end", headers={"x-stream-filter-value": "red"})
    assert bodies(read_to_end(reader(broker, stream_offset="first", **arguments))) == expected


def test_size_limit_drops_old_segments(broker, channel):
    sent = numbered(100, size=10_000)
    declare(channel, "r", "stream", max_length_bytes=200_000, stream_max_segment_size_bytes=50_000)
    publish(channel, "r", *sent, b"end")
    wait_for(lambda: first_offset(broker, "r") >= 60)
    kept = read_to_end(reader(broker, "r", stream_offset=0))
    assert len(kept) >= 10
    assert bodies(kept) == sent[-len(kept) :]
    # RabbitMQ spends an offset of its own on each segment, so only a bound holds.
    assert offsets(kept)[0] >= 100 - len(kept)


def test_age_limit_drops_old_segments(broker, channel):
    declare(channel, "r", "stream", max_age="1s", stream_max_segment_size_bytes=20_000)
    publish(channel, "r", *numbered(10, size=10_000))
    let_timers_run(channel, 1100)
    # RabbitMQ applies retention when it starts a segment.
    publish(channel, "r", *numbered(10, size=10_000))
    wait_for(lambda: first_offset(broker, "r") >= 5)


def test_consumer_needs_a_prefetch(channel):
    with channel_error(406, "consumer prefetch count is not set for stream queue 's'"):
        Consumer(channel, "s")


@pytest.mark.parametrize(
    "operation",
    [
        lambda channel: channel.basic_get("s"),
        lambda channel: channel.queue_purge("s"),
        lambda channel: Consumer(channel, "s", auto_ack=True),
    ],
    ids=["get", "purge", "no-ack"],
)
def test_operations_that_remove_messages_are_refused(channel, operation):
    channel.basic_qos(prefetch_count=1)
    with connection_error(540, "not supported by stream"):
        operation(channel)


def test_new_stream_of_the_same_name_starts_empty(broker, channel):
    publish(channel, "s", b"old")
    channel.queue_delete("s")
    declare(channel, "s", "stream")
    publish(broker.channel(confirm=True), "s", b"new", b"end")
    messages = read_to_end(reader(broker, stream_offset="first"))
    assert (bodies(messages), offsets(messages)) == ([b"new"], [0])


def test_messages_and_offsets_survive_kills(broker, channel):
    sent = numbered(4000, size=100)
    for half in (sent[:2000], sent[2000:]):
        publish_backlog(broker, "s", half, delivery_mode=1)
        broker.restart(kill=True)
    publish(broker.channel(confirm=True), "s", b"end")
    for start in (0, 2500):
        messages = read_to_end(reader(broker, stream_offset=start))
        assert bodies(messages) == sent[start:]
        assert offsets(messages) == list(range(start, 4000))
