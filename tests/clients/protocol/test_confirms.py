"""Publisher confirms and returned messages."""

import pika
import pika.exceptions
import pytest
from pika import spec

from support.messages import bodies, drain
from support.queues import ready_count
from support.wire import NO_PROPERTIES, PERSISTENT_PROPERTIES


def test_unroutable_mandatory_message_is_returned_whole(broker):
    channel = broker.channel(confirm=True)
    body = bytes(range(256)) * 1000
    properties = pika.BasicProperties(message_id="m-1")
    with pytest.raises(pika.exceptions.UnroutableError) as raised:
        channel.basic_publish("amq.topic", "nobody", body, properties, mandatory=True)
    [returned] = raised.value.messages
    assert (returned.method.reply_code, returned.method.reply_text) == (312, "NO_ROUTE")
    assert (returned.method.exchange, returned.method.routing_key) == ("amq.topic", "nobody")
    assert (returned.properties.message_id, returned.body) == ("m-1", body)


def test_only_unroutable_mandatory_messages_are_returned(channel, queue, wire):
    wire.publish("nobody", b"dropped")
    wire.publish(queue, b"routed", mandatory=True)
    wire.publish("nobody", b"returned", mandatory=True)
    wire.expect(spec.Basic.Return)
    assert wire.read_content()[1] == b"returned"
    wire.call(spec.Basic.Qos())
    assert bodies(drain(channel, queue)) == [b"routed"]


def test_confirms_count_from_select_on_each_channel(queue, wire):
    wire.call(spec.Channel.Open(), 2)
    for number in (1, 2):
        wire.publish(queue, b"not confirmed", channel=number)
        for tag in (1, 2):
            wire.call(spec.Confirm.Select(), number)
            wire.publish(queue, b"confirmed", channel=number)
            assert wire.expect(spec.Basic.Ack, number).delivery_tag == tag


def test_mixed_publishes_are_each_settled_exactly_once(channel, queue, wire):
    channel.queue_declare("transient")
    kinds = [
        (queue, PERSISTENT_PROPERTIES, True),
        (queue, NO_PROPERTIES, False),
        ("nobody", PERSISTENT_PROPERTIES, True),
        ("transient", PERSISTENT_PROPERTIES, False),
        ("nobody", NO_PROPERTIES, False),
    ]
    publishes = dict(enumerate(kinds * 100, start=1))
    wire.call(spec.Confirm.Select())
    for tag, (key, properties, mandatory) in publishes.items():
        wire.publish(key, b"%d" % tag, properties, mandatory=mandatory)

    outstanding = set(publishes)
    returned = []
    while outstanding:
        method = wire.read_method()
        if isinstance(method, spec.Basic.Return):
            returned.append(int(wire.read_content()[1]))
            assert returned[-1] in outstanding, "a return must come before its confirm"
            continue
        assert isinstance(method, spec.Basic.Ack)
        assert method.delivery_tag in outstanding
        first = 1 if method.multiple else method.delivery_tag
        outstanding -= set(range(first, method.delivery_tag + 1))

    wire.call(spec.Basic.Qos())
    assert returned == list(range(3, 501, 5))
    assert (ready_count(channel, queue), ready_count(channel, "transient")) == (200, 100)


def test_publishes_in_flight_are_settled_when_their_queue_is_deleted(channel, queue, wire):
    wire.call(spec.Confirm.Select())
    for _ in range(500):
        wire.publish(queue, b"doomed", PERSISTENT_PROPERTIES)
    channel.queue_delete(queue)
    outstanding = set(range(1, 501))
    while outstanding:
        method = wire.read_method()
        assert method.delivery_tag in outstanding
        first = 1 if method.multiple else method.delivery_tag
        outstanding -= set(range(first, method.delivery_tag + 1))
