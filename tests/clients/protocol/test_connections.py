"""Open connections: channels, closes and heartbeats."""

import time

import pytest
from pika import spec

from support.errors import channel_error
from support.messages import bodies, drain, get, numbered
from support.queues import wait_until_ready
from support.wire import BODY, HEARTBEAT, frame, header_frame, method_frame


def test_close_requeues_what_the_connection_held(channel, queue, wire):
    wire.call(spec.Basic.Consume(queue=queue))
    wire.publish(queue, b"held")
    wire.read_delivery()
    wire.call(spec.Connection.Close(200, "bye", 0, 0), 0)
    assert get(channel, queue).method.redelivered


def test_publishes_just_before_a_close_are_kept(broker, channel, queue):
    publisher = broker.channel()
    for body in numbered(200):
        publisher.basic_publish("", queue, body)
    publisher.connection.close()
    wait_until_ready(channel, queue, 200)


def test_update_secret_is_answered(broker, wire):
    wire.call(spec.Connection.UpdateSecret(broker.password, "renewed"), 0)
    wire.call(spec.Channel.Open(), 2)


def test_channel_number_can_be_used_again(wire):
    wire.call(spec.Channel.Close(200, "", 0, 0))
    wire.call(spec.Channel.Open())
    assert wire.call(spec.Channel.Flow(True)).active


def test_many_channels_work_on_one_connection(broker):
    connection = broker.connect()
    channels = [connection.channel() for _ in range(100)]
    queues = [channel.queue_declare("", exclusive=True).method.queue for channel in channels]
    for channel, queue in zip(channels, queues, strict=True):
        channel.basic_publish("", queue, queue.encode())
    for channel, queue in zip(channels, queues, strict=True):
        message = get(channel, queue)
        assert (message.method.delivery_tag, message.body) == (1, queue.encode())


def test_content_frames_of_different_channels_interleave(channel, queue, wire):
    numbers = (1, 2, 2047)
    for number in numbers[1:]:
        wire.call(spec.Channel.Open(), number)
    wire.write(*(method_frame(spec.Basic.Publish(routing_key=queue), n) for n in numbers))
    wire.write(*(header_frame(8, channel=n) for n in numbers), frame(HEARTBEAT, 0))
    for _ in range(2):
        wire.write(*(frame(BODY, n, b"%04d" % n) for n in numbers))
    wait_until_ready(channel, queue, 3)
    assert sorted(bodies(drain(channel, queue))) == [b"00010001", b"00020002", b"20472047"]


def test_channel_error_leaves_other_channels_open(channel, queue):
    with channel_error(404):
        channel.connection.channel().queue_declare("missing", passive=True)
    channel.basic_publish("", queue, b"still here")
    assert get(channel, queue).body == b"still here"


def test_failed_channel_ignores_everything_until_close_ok(channel, queue, wire):
    wire.send(spec.Queue.Declare(queue="missing", passive=True))
    close = wire.expect_channel_close(404)
    assert (close.class_id, close.method_id) == (50, 10)
    wire.publish(queue, b"ignored")
    wire.send(spec.Basic.Ack(7))
    wire.send(spec.Channel.CloseOk())
    wire.call(spec.Channel.Open())
    wire.publish(queue, b"kept")
    assert get(channel, queue).body == b"kept"


def test_channel_closes_that_cross_are_both_answered(wire):
    wire.send(spec.Basic.Ack(7))
    wire.expect_channel_close(406)
    wire.call(spec.Channel.Close(200, "", 0, 0))
    wire.send(spec.Channel.CloseOk())
    wire.call(spec.Channel.Open(), 2)


def test_error_text_about_a_long_name_is_cut_to_fit(channel):
    with channel_error(404, "NOT_FOUND - no queue"):
        channel.queue_declare("q" * 255, passive=True)


@pytest.mark.leveret_only
@pytest.mark.parametrize("prefix", ["", "q"])
def test_error_text_is_cut_between_characters(wire, prefix):
    wire.send(spec.Queue.Declare(queue=prefix + "é" * 127, passive=True))
    # pika leaves a string as bytes when it is not UTF-8.
    assert isinstance(wire.expect_channel_close(404).reply_text, str)


def test_heartbeats_keep_only_a_live_peer_connected(broker, dial):
    started = time.monotonic()
    silent = dial(broker).open(heartbeat=1)
    live = dial(broker).open(heartbeat=1)
    disabled = dial(broker).open(heartbeat=0)

    beats = 0
    while time.monotonic() - started < 4:
        assert live.read_frame() == (HEARTBEAT, 0, b"")
        live.write(frame(HEARTBEAT, 0))
        beats += 1
    assert 4 <= beats <= 12
    live.call(spec.Channel.Open(), 2)

    assert silent.read_to_end().replace(frame(HEARTBEAT, 0), b"") == b""

    disabled.send(spec.Channel.Open(), 2)
    assert isinstance(disabled.read_frame().method(), spec.Channel.OpenOk)
