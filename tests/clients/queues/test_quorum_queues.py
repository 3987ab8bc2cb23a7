"""What sets a quorum queue apart. Features that it shares are tested with each feature."""

import pytest

from support.errors import channel_error, connection_error
from support.messages import (
    Consumer,
    bodies,
    drain,
    get,
    is_accepted,
    numbered,
    publish,
    reject_next,
)
from support.queues import declare

pytestmark = pytest.mark.confirms


@pytest.mark.parametrize("queue_type", ["quorum", "stream"])
@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ({"durable": False}, "non-durable"),
        ({"durable": True, "auto_delete": True}, "auto-delete"),
        ({"durable": True, "exclusive": True}, "exclusive-owner"),
    ],
)
def test_queue_must_be_durable_and_shared(channel, queue_type, flags, name):
    with channel_error(406, f"invalid property '{name}' for queue 'q'"):
        channel.queue_declare("q", arguments={"x-queue-type": queue_type}, **flags)


def test_global_qos_is_refused(channel):
    declare(channel, "q", "quorum")
    channel.basic_qos(prefetch_count=1, global_qos=True)
    with connection_error(540, "does not support global qos"):
        Consumer(channel, "q")


def test_first_delivery_has_the_properties_as_published(channel):
    declare(channel, "q", "quorum")
    publish(channel, "q", b"m", delivery_mode=1)
    properties = get(channel, "q").properties
    assert (properties.delivery_mode, properties.headers) == (1, None)


def test_two_high_priority_messages_go_for_each_other_one(channel):
    declare(channel, "q", "quorum")
    publish(channel, "q", b"n1", b"n2", b"n3", priority=4)
    publish(channel, "q", b"h1", b"h2", b"h3", priority=5)
    publish(channel, "q", b"h4", b"h5", b"h6", priority=9)
    served = bodies(drain(channel, "q"))
    assert [body for body in served if body.startswith(b"h")] == b"h1 h2 h3 h4 h5 h6".split()
    assert [body for body in served if body.startswith(b"n")] == b"n1 n2 n3".split()
    for start in (0, 3, 6):
        assert sum(body.startswith(b"h") for body in served[start : start + 3]) == 2


def test_every_third_turn_is_for_normal_priority_whatever_went_before(channel):
    declare(channel, "q", "quorum")
    publish(channel, "q", b"n1", b"n2")
    reject_next(channel, "q", requeue=True)
    assert get(channel, "q").body == b"n1"
    publish(channel, "q", b"h1", b"h2", priority=9)
    assert bodies(drain(channel, "q")) == [b"h1", b"n2", b"h2"]


def test_requeued_message_reaches_a_consumer_before_the_limit_drops_it(channel):
    declare(channel, "q", "quorum", max_length_bytes=1)
    consumer = Consumer(channel, "q")
    publish(channel, "q", b"too long")
    channel.basic_nack(consumer.wait(1)[0].method.delivery_tag)
    assert bodies(consumer.wait(2)) == [b"too long"] * 2


def test_reject_publish_admits_one_over_the_limit(channel):
    declare(channel, "q", "quorum", max_length=2, overflow="reject-publish")
    assert [is_accepted(channel, "q", body) for body in numbered(5)] == [True] * 3 + [False] * 2
    assert bodies(drain(channel, "q")) == numbered(3)


def test_transient_messages_and_the_type_survive_a_kill(broker, channel):
    declare(channel, "q", "quorum")
    publish(channel, "q", b"transient", delivery_mode=1)
    publish(channel, "q", b"unmarked", delivery_mode=None)
    broker.restart(kill=True)
    channel = broker.channel()
    assert bodies(drain(channel, "q")) == [b"transient", b"unmarked"]
    with channel_error(406, "received 'classic' but current is 'quorum'"):
        channel.queue_declare("q", durable=True)
