"""Consume, cancel, round robin and prefetch."""

import re

import pytest
from pika import spec

from support.errors import channel_error, connection_error
from support.messages import Consumer, bodies, get, numbered, publish_all
from support.queues import ready_count, wait_until_ready
from support.waiting import pump_until


def test_backlog_and_new_messages_arrive_in_order(broker, channel, queue):
    publish_all(channel, queue, numbered(1000))
    consumer = Consumer(broker.channel(), queue, auto_ack=True, consumer_tag="worker")
    publish_all(channel, queue, numbered(1000, 2000))
    messages = consumer.wait(2000)
    assert bodies(messages) == numbered(2000)
    assert [message.method.delivery_tag for message in messages] == list(range(1, 2001))
    assert {(m.method.consumer_tag, m.method.redelivered) for m in messages} == {("worker", False)}


def test_server_names_a_consumer_without_a_tag(queue, wire):
    tag = wire.call(spec.Basic.Consume(queue=queue)).consumer_tag
    assert re.fullmatch(r"amq\.ctag-[\w-]{22}", tag)
    wire.publish(queue, b"m")
    assert wire.read_delivery().method.consumer_tag == tag


def test_tag_in_use_closes_the_connection(queue, wire):
    consume = spec.Basic.Consume(queue=queue, consumer_tag="t")
    wire.call(consume)
    wire.call(spec.Channel.Open(), 2)
    wire.call(consume, 2)
    wire.send(consume)
    close = wire.expect_connection_close(530)
    assert close.reply_text == "NOT_ALLOWED - attempt to reuse consumer tag 't'"
    assert (close.class_id, close.method_id) == (60, 20)


def test_consumers_take_turns(broker, channel, queue):
    consumers = [Consumer(broker.channel(), queue) for _ in range(3)]
    publish_all(channel, queue, numbered(30))
    shares = sorted(bodies(consumer.wait(10)) for consumer in consumers)
    assert shares == [numbered(first, 30, 3) for first in range(3)]


@pytest.mark.parametrize("exclusive_first", [True, False])
def test_exclusive_consumer_shares_with_nobody(broker, channel, queue, exclusive_first):
    first = Consumer(channel, queue, exclusive=exclusive_first)
    with channel_error(403, f"queue '{queue}' in vhost '{broker.vhost}' in exclusive use"):
        Consumer(broker.channel(), queue, exclusive=not exclusive_first)
    channel.basic_cancel(first.tag)
    Consumer(broker.channel(), queue, exclusive=not exclusive_first)


def test_cancel_of_an_unknown_tag_succeeds(wire):
    assert wire.call(spec.Basic.Cancel("unknown")).consumer_tag == "unknown"


def test_deliveries_outlive_a_cancel_and_the_tag_can_be_used_again(channel, queue, wire):
    consume = spec.Basic.Consume(queue=queue, consumer_tag="t")
    publish_all(channel, queue, numbered(6))
    wire.call(spec.Basic.Qos(prefetch_count=2))
    wire.call(consume)
    assert bodies([wire.read_delivery() for _ in range(2)]) == numbered(2)
    wire.call(spec.Basic.Cancel("t"))
    wait_until_ready(channel, queue, 4)

    wire.call(consume)
    assert bodies([wire.read_delivery() for _ in range(2)]) == numbered(2, 4)
    wire.send(spec.Basic.Ack(4, multiple=True))
    assert bodies([wire.read_delivery() for _ in range(2)]) == numbered(4, 6)
    wire.call(spec.Channel.Close(200, "", 0, 0))
    assert get(channel, queue).body == b"4"


def test_deleting_a_queue_cancels_consumers_that_can_be_told(broker, channel, queue, dial):
    cancelled = []
    channel.add_on_cancel_callback(lambda frame: cancelled.append(frame.method.consumer_tag))
    consumer = Consumer(channel, queue)
    old_client = dial(broker).open(capabilities={})
    old_client.call(spec.Basic.Consume(queue=queue))
    broker.channel().queue_delete(queue)
    assert pump_until(channel.connection, lambda: cancelled) == [consumer.tag]
    old_client.call(spec.Basic.Qos())


def test_prefetch_is_for_each_consumer(channel, queue):
    publish_all(channel, queue, numbered(20))
    channel.basic_qos(prefetch_count=3)
    first, second = Consumer(channel, queue), Consumer(channel, queue)
    second.wait(3)
    wait_until_ready(channel, queue, 14)
    channel.basic_ack(first.wait(3)[0].method.delivery_tag)
    assert first.wait(4)[3].body == b"6"
    assert ready_count(channel, queue) == 13


def test_prefetch_applies_only_to_consumers_started_later(channel, queue):
    consumer = Consumer(channel, queue)
    channel.basic_qos(prefetch_count=1)
    publish_all(channel, queue, numbered(5))
    assert bodies(consumer.wait(5)) == numbered(5)


def test_global_prefetch_is_shared_and_changes_at_once(channel):
    for queue in "ab":
        channel.queue_declare(queue)
        publish_all(channel, queue, numbered(10))
        wait_until_ready(channel, queue, 10)
    channel.basic_qos(prefetch_count=3, global_qos=True)
    consumers = [Consumer(channel, queue) for queue in "ab"]

    def expect_delivered(count):
        pump_until(channel.connection, lambda: sum(len(c.messages) for c in consumers) >= count)
        assert sum(ready_count(channel, queue) for queue in "ab") == 20 - count

    expect_delivered(3)
    channel.basic_ack(2, multiple=True)
    expect_delivered(5)
    channel.basic_qos(prefetch_count=12, global_qos=True)
    expect_delivered(14)
    channel.basic_qos(prefetch_count=0, global_qos=True)
    expect_delivered(20)


@pytest.mark.parametrize("global_qos", [False, True])
def test_prefetch_limits_neither_get_nor_no_ack(channel, queue, global_qos):
    publish_all(channel, queue, numbered(6))
    channel.basic_qos(prefetch_count=1, global_qos=global_qos)
    assert bodies([get(channel, queue) for _ in range(3)]) == numbered(3)
    assert bodies(Consumer(channel, queue, auto_ack=True).wait(3)) == numbered(3, 6)


@pytest.mark.parametrize("global_qos", [False, True])
def test_prefetch_neither_leaks_nor_is_exceeded_by_rejects(channel, queue, wire, global_qos):
    publish_all(channel, queue, numbered(5))
    wire.call(spec.Basic.Qos(prefetch_count=1, global_qos=global_qos))
    wire.call(spec.Basic.Consume(queue=queue))
    for _ in range(50):
        message = wire.read_delivery()
        assert message.body == b"0"
        wire.send(spec.Basic.Reject(message.method.delivery_tag))
    wire.read_delivery()
    wait_until_ready(channel, queue, 4)
    wire.call(spec.Basic.Qos())


def test_full_consumer_is_passed_over(broker, channel, queue):
    channel.basic_qos(prefetch_count=1)
    slow, fast = Consumer(channel, queue), Consumer(broker.channel(), queue)
    publish_all(channel, queue, numbered(10))
    assert sorted(bodies(slow.wait(1) + fast.wait(9))) == numbered(10)


def test_connection_error_requeues_what_its_consumers_held(broker, channel, queue):
    publish_all(channel, queue, [b"held"])
    doomed = broker.channel()
    Consumer(doomed, queue).wait(1)
    with connection_error(540, "prefetch_size!=0 (1)"):
        doomed.basic_qos(prefetch_size=1)
    assert get(channel, queue).method.redelivered
