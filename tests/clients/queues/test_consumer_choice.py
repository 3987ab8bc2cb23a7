"""Which consumer gets a message: priorities, exclusive and single active consumers, timeouts."""

import time

import pytest

from support.errors import channel_error
from support.messages import (
    Consumer,
    bodies,
    consumer_on_new_connection,
    get,
    let_timers_run,
    numbered,
    publish,
)
from support.queues import declare, ready_count, x_arguments
from support.waiting import HOUR_MS, pump_until

pytestmark = pytest.mark.confirms


def test_lower_priority_consumer_gets_only_the_excess(broker, channel, queue_type):
    declare(channel, "q", queue_type)
    low = consumer_on_new_connection(broker, priority=-1)
    normal = consumer_on_new_connection(broker, prefetch=1)
    high = consumer_on_new_connection(broker, prefetch=2, priority=10)
    publish(channel, "q", *numbered(5))
    assert bodies(high.wait(2)) == [b"0", b"1"]
    assert bodies(normal.wait(1)) == [b"2"]
    assert bodies(low.wait(2)) == [b"3", b"4"]


@pytest.mark.parametrize(("first", "second"), [(True, False), (False, True), (True, True)])
def test_exclusive_consumer_stands_alone(broker, channel, first, second):
    declare(channel, "q")
    holder = Consumer(channel, "q", exclusive=first)
    with channel_error(403, "in exclusive use"):
        Consumer(broker.channel(), "q", exclusive=second)
    channel.basic_cancel(holder.tag)
    successor = Consumer(broker.channel(), "q", exclusive=second)
    publish(channel, "q", b"m")
    assert bodies(successor.wait(1)) == [b"m"]


def test_single_active_consumer_is_not_helped_when_busy(broker, channel, queue_type):
    declare(channel, "q", queue_type, single_active_consumer=True)
    active = consumer_on_new_connection(broker, prefetch=1)
    consumer_on_new_connection(broker)
    publish(channel, "q", *numbered(3))
    assert ready_count(channel, "q") == 2
    for count in (1, 2, 3):
        active.channel.basic_ack(active.wait(count)[-1].method.delivery_tag)
    assert bodies(active.messages) == numbered(3)


def test_next_consumer_takes_over_from_the_active_one(broker, channel, queue_type):
    declare(channel, "q", queue_type, single_active_consumer=True)
    first, second, third = (consumer_on_new_connection(broker) for _ in range(3))
    first.channel.basic_cancel(first.tag)
    publish(channel, "q", b"a", b"b")
    assert bodies(second.wait(2)) == [b"a", b"b"]
    second.channel.connection.close()
    assert [(m.body, m.method.redelivered) for m in third.wait(2)] == [(b"a", True), (b"b", True)]


@pytest.mark.leveret_only
@pytest.mark.parametrize(
    ("on_queue", "on_consumer"),
    [
        ({"consumer_timeout": 200}, {}),
        ({}, {"consumer_timeout": 200}),
        ({"consumer_timeout": HOUR_MS}, {"consumer_timeout": 200}),
    ],
)
def test_timeout_cancels_only_the_slow_consumer(channel, queue_type, on_queue, on_consumer):
    declare(channel, "q", queue_type, **on_queue)
    declare(channel, "other")
    cancelled = []
    channel.add_on_cancel_callback(lambda frame: cancelled.append(frame.method.consumer_tag))
    slow = Consumer(channel, "q", arguments=x_arguments(**on_consumer))
    other = Consumer(channel, "other")
    started = time.monotonic()
    publish(channel, "q", b"m")
    pump_until(channel.connection, lambda: cancelled)
    assert time.monotonic() - started >= 0.19
    assert cancelled == [slow.tag]

    message = get(channel, "q", auto_ack=True)
    assert (message.body, message.method.redelivered) == (b"m", True)
    publish(channel, "other", b"still served")
    assert bodies(other.wait(1)) == [b"still served"]


def test_timeout_spares_a_consumer_that_has_acked(channel, queue_type):
    declare(channel, "q", queue_type, consumer_timeout=400)
    publish(channel, "q", b"first")
    consumer = Consumer(channel, "q")
    channel.basic_ack(consumer.wait(1)[0].method.delivery_tag)
    let_timers_run(channel, 600)
    publish(channel, "q", b"second")
    assert bodies(consumer.wait(2)) == [b"first", b"second"]


def test_prefetch_for_each_consumer_lifts_the_shared_one(channel):
    declare(channel, "q")
    publish(channel, "q", *numbered(3))
    channel.basic_qos(prefetch_count=1, global_qos=True)
    consumer = Consumer(channel, "q")
    consumer.wait(1)
    assert ready_count(channel, "q") == 2
    channel.basic_qos(prefetch_count=5)
    assert bodies(consumer.wait(3)) == numbered(3)
