"""Which message goes next, and to which consumer."""

import time

import pytest

from harness import Consumer, bodies, channel_error, drain, get, pump_until, ready_count

from .steps import HOUR_MS, declare, let_timers_run, numbered, publish, publish_backlog, x_arguments


def consumer_on_new_connection(broker, prefetch=0, **arguments):
    channel = broker.channel()
    channel.basic_qos(prefetch_count=prefetch)
    return Consumer(channel, "q", arguments=x_arguments(**arguments))


def test_priorities_sort_and_are_capped(channel):
    declare(channel, "q", max_priority=5)
    for number, priority in enumerate([None, 1, 5, 0, 200, 3, 5]):
        publish(channel, "q", b"%d" % number, priority=priority)
    served = [(int(m.body), m.properties.priority) for m in drain(channel, "q")]
    assert served == [(2, 5), (4, 200), (6, 5), (5, 3), (1, 1), (0, None), (3, 0)]


def test_plain_queue_ignores_priorities(channel):
    declare(channel, "q")
    publish(channel, "q", b"low", priority=0)
    publish(channel, "q", b"high", priority=9)
    assert bodies(drain(channel, "q")) == [b"low", b"high"]


def test_requeued_message_keeps_its_place_within_its_priority(channel):
    declare(channel, "q", max_priority=2)
    publish(channel, "q", b"first", b"second", priority=1)
    message = get(channel, "q")
    publish(channel, "q", b"urgent", priority=2)
    channel.basic_reject(message.method.delivery_tag, requeue=True)
    assert bodies(drain(channel, "q")) == [b"urgent", b"first", b"second"]


@pytest.mark.parametrize("priority", [None, 255])
def test_one_message_wakes_the_consumer_of_an_idle_priority_queue(broker, channel, priority):
    declare(channel, "q", max_priority=255)
    consumer = consumer_on_new_connection(broker)
    publish(channel, "q", b"m", priority=priority)
    assert bodies(consumer.wait(1)) == [b"m"]


def test_priorities_order_a_stored_backlog_after_a_kill(broker, channel):
    declare(channel, "q", max_priority=3)
    sent = {priority: [b"%d:" % priority + b for b in numbered(2000)] for priority in (1, 3, 2)}
    for priority, backlog in sent.items():
        publish_backlog(broker, "q", backlog, priority=priority)
    broker.restart(kill=True)
    consumer = Consumer(broker.channel(), "q", auto_ack=True)
    assert bodies(consumer.wait(6000)) == sent[3] + sent[2] + sent[1]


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


def test_user_id_must_be_the_logged_in_user(broker, channel):
    declare(channel, "q")
    publish(channel, "q", b"honest", user_id=broker.user)
    text = f"user_id property set to 'other' but authenticated user was '{broker.user}'"
    with channel_error(406, text):
        publish(channel, "q", b"forged", user_id="other")
    [message] = drain(broker.channel(), "q")
    assert (message.body, message.properties.user_id) == (b"honest", broker.user)


def test_prefetch_for_each_consumer_lifts_the_shared_one(channel):
    declare(channel, "q")
    publish(channel, "q", *numbered(3))
    channel.basic_qos(prefetch_count=1, global_qos=True)
    consumer = Consumer(channel, "q")
    consumer.wait(1)
    assert ready_count(channel, "q") == 2
    channel.basic_qos(prefetch_count=5)
    assert bodies(consumer.wait(3)) == numbered(3)
