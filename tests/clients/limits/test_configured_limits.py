"""Each configurable limit holds, refuses quickly, and lets go again."""

import contextlib
import os
import time

import pytest
from pika import spec

from support.errors import connection_error
from support.messages import Consumer, bodies, drain, get, numbered, publish_all
from support.queues import ready_count
from support.waiting import wait_for
from support.wire import BODY, METHOD, PROTOCOL_HEADER, frame, publish_start


@pytest.fixture
def limited(start_broker):
    """Starts a broker with these lines under [limits], and a durable queue `q`."""

    def start(*lines):
        broker = start_broker("\n".join(["[limits]", *lines]))
        channel = broker.channel(confirm=True)
        channel.queue_declare("q", durable=True)
        return broker, channel

    return start


def try_to_open(dial, broker):
    """An open connection, or None if the broker refuses it. No answer at all is a failure."""
    wire = dial(broker)
    with contextlib.suppress(ConnectionError, AssertionError):
        return wire.open()
    wire.cut()
    return None


def test_tuning_is_offered_from_the_config(limited, dial):
    broker, _ = limited("frame_max = 16384", "channel_max = 9", "heartbeat_seconds = 25")
    wire = dial(broker)
    wire.log_in()
    offer = wire.tune()
    assert (offer.channel_max, offer.frame_max, offer.heartbeat) == (9, 16384, 25)


def test_channel_max_bounds_how_many_channels_are_open(broker, dial):
    wire = dial(broker).open(channel_max=3)
    wire.call(spec.Channel.Open(), 2)
    wire.call(spec.Channel.Close(200, "", 0, 0), 2)
    wire.call(spec.Channel.Open(), 3)
    wire.call(spec.Channel.Open(), 900)
    wire.send(spec.Channel.Open(), 2)
    assert wire.expect_connection_close(530).reply_text == (
        "NOT_ALLOWED - number of channels opened (3) has reached the negotiated channel_max (3)"
    )


def test_negotiated_frame_max_is_enforced(broker, queue, dial):
    wire = dial(broker).open(frame_max=8192)
    wire.write(publish_start(queue, 9000), frame(BODY, 1, bytes(9000)))
    wire.expect_connection_close(501)


@pytest.mark.parametrize("limit", ["1024", '"1KiB"'])
@pytest.mark.parametrize("size", [1025, 2**64 - 1])
def test_oversized_body_is_refused_at_its_header(limited, dial, limit, size):
    broker, channel = limited(f"max_message_size = {limit}")
    wire = dial(broker).open()
    wire.write(publish_start("q", size))
    close = wire.expect_channel_close(406)
    assert f"message size {size} is larger than configured max size 1024" in close.reply_text
    assert (close.class_id, close.method_id) == (60, 40)

    wire.write(frame(BODY, 1, bytes(1025)))
    wire.send(spec.Channel.CloseOk())
    wire.call(spec.Channel.Open())
    wire.publish("q", bytes(1024))
    assert get(channel, "q").body == bytes(1024)


def test_message_size_limit_can_be_raised(limited):
    _, channel = limited('max_message_size = "32MiB"')
    publish_all(channel, "q", [bytes(17 << 20)])
    assert get(channel, "q").body == bytes(17 << 20)


def test_unfinished_bodies_are_summed_over_channels(limited, dial):
    broker, channel = limited("max_message_size = 100000", "max_unfinished_bytes = 250000")
    wire = dial(broker).open()
    wire.call(spec.Channel.Open(), 2)
    wire.call(spec.Channel.Open(), 3)

    def begin(number):
        wire.write(publish_start("q", 100_000, channel=number), frame(BODY, number, bytes(99_999)))

    for _ in range(3):
        begin(1)
        begin(2)
        wire.write(frame(BODY, 1, b"x"), frame(BODY, 2, b"x"))
    wire.call(spec.Basic.Qos())
    for number in (1, 2, 3):
        begin(number)
    wire.expect_connection_close(506)
    assert ready_count(channel, "q") == 6


def test_consumer_without_prefetch_stops_at_max_unacked(limited):
    broker, channel = limited("max_unacked = 20")
    publish_all(channel, "q", numbered(50))
    consumer = Consumer(broker.channel(), "q")
    consumer.wait(20)
    assert ready_count(channel, "q") == 30
    consumer.channel.basic_ack(5, multiple=True)
    assert bodies(consumer.wait(25)) == numbered(25)
    assert bodies(drain(channel, "q")) == numbered(25, 50)


def test_connection_over_the_limit_is_refused_until_one_leaves(limited, dial):
    broker, channel = limited("max_connections = 3")
    first, _ = dial(broker).open(), dial(broker).open()
    assert not try_to_open(dial, broker)
    assert ready_count(channel, "q") == 0
    first.cut()
    wait_for(lambda: try_to_open(dial, broker))


def test_slow_handshake_is_dropped_but_an_idle_connection_is_not(limited, dial):
    broker, _ = limited("handshake_timeout_ms = 2000")
    idle = dial(broker).open()
    started = time.monotonic()
    silent, partial, greeted, tuned = stalled = [dial(broker) for _ in range(4)]
    partial.write(PROTOCOL_HEADER[:4])
    greeted.greet()
    tuned.log_in()
    tuned.tune()
    silent.read_to_end()
    assert time.monotonic() - started > 1.9
    for wire in stalled:
        wire.read_to_end()
    assert time.monotonic() - started < 6.5
    idle.call(spec.Basic.Qos())


@pytest.mark.leveret_only
def test_large_frame_before_login_is_refused_at_its_header(broker, dial):
    wire = dial(broker)
    wire.greet()
    started = time.monotonic()
    wire.write(frame(METHOD, 0, bytes(1 << 20))[:7])
    wire.read_to_end()
    assert time.monotonic() - started < 5


def test_frames_before_login_may_be_allowed_to_be_larger(limited, dial):
    def log_in_with_much_to_say(*settings):
        wire = dial(limited(*settings)[0])
        wire.log_in(capabilities={f"capability-{number}": True for number in range(1000)})
        return wire

    log_in_with_much_to_say().expect_connection_close(501)
    log_in_with_much_to_say("initial_frame_max = 32768").expect(spec.Connection.Tune, 0)


def test_headers_may_nest_as_deep_as_is_set(limited):
    _, channel = limited("max_header_nesting = 2")
    channel.basic_publish("", "q", b"", spec.BasicProperties(headers={"a": {"b": 1}}))
    with connection_error(501, "nests more than 2 levels"):
        channel.basic_publish("", "q", b"", spec.BasicProperties(headers={"a": {"b": [1]}}))


def test_running_out_of_file_descriptors_is_survived(start_broker, dial):
    limit = 64
    broker = start_broker(wrapper=["prlimit", f"--nofile={limit}:{limit}"])
    channel = broker.channel(confirm=True)
    channel.queue_declare("q", durable=True)

    def open_files():
        return len(os.listdir(f"/proc/{broker.pid}/fd"))

    before = open_files()
    crowd = [dial(broker) for _ in range(limit + 20)]
    wait_for(lambda: open_files() > before)
    publish_all(channel, "q", numbered(100))
    for wire in crowd:
        wire.cut()

    wait_for(lambda: try_to_open(dial, broker))
    broker.restart()
    assert bodies(drain(broker.channel(), "q")) == numbered(100)
