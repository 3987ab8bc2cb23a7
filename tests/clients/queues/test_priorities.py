"""Message priorities: which message goes next."""

import pytest

from support.messages import (
    Consumer,
    bodies,
    consumer_on_new_connection,
    drain,
    get,
    numbered,
    publish,
    publish_backlog,
)
from support.queues import declare

pytestmark = pytest.mark.confirms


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
