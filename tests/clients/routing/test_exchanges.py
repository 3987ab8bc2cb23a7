"""Declaring and deleting exchanges."""

import pytest
from pika import spec

from support.errors import channel_error
from support.messages import bodies, drain, get
from support.waiting import wait_for


@pytest.mark.parametrize("kind", ["direct", "fanout", "topic"])
def test_standard_exchange_exists_and_cannot_be_deleted(broker, channel, kind):
    name = f"amq.{kind}"
    channel.exchange_declare(name, passive=True)
    channel.exchange_declare(name, kind, durable=True)
    text = f"deletion of system exchange '{name}' in vhost '{broker.vhost}' not allowed"
    with channel_error(403, text):
        channel.exchange_delete(name)


def test_reserved_prefix_is_refused(channel):
    with channel_error(403, "exchange name 'amq.mine' contains reserved prefix 'amq.*'"):
        channel.exchange_declare("amq.mine")


@pytest.mark.parametrize(
    "method",
    [
        spec.Exchange.Declare(exchange=""),
        spec.Exchange.Declare(exchange="", passive=True),
        spec.Exchange.Delete(exchange=""),
        spec.Queue.Bind(queue="orders", exchange="", routing_key="k"),
        spec.Queue.Unbind(queue="orders", exchange="", routing_key="k"),
    ],
    ids=["declare", "passive", "delete", "bind", "unbind"],
)
@pytest.mark.usefixtures("queue")
def test_default_exchange_is_off_limits(wire, method):
    wire.send(method)
    close = wire.expect_channel_close(403)
    assert close.reply_text == "ACCESS_REFUSED - operation not permitted on the default exchange"
    assert (close.class_id, close.method_id) == divmod(method.INDEX, 1 << 16)


def test_passive_declare_checks_only_the_name(broker, channel):
    channel.exchange_declare("events", "topic")
    channel.exchange_declare("events", "fanout", passive=True, durable=True)
    with channel_error(404, f"NOT_FOUND - no exchange 'missing' in vhost '{broker.vhost}'"):
        channel.exchange_declare("missing", passive=True)


def test_equal_redeclare_keeps_bindings(channel, queue):
    channel.exchange_declare("events", "fanout")
    channel.queue_bind(queue, "events")
    channel.exchange_declare("events", "fanout", arguments={"unknown": 1})
    channel.basic_publish("events", "", b"routed")
    assert get(channel, queue).body == b"routed"


@pytest.mark.parametrize(
    ("change", "name", "detail"),
    [
        ({"exchange_type": "topic"}, "type", "received 'topic' but current is 'direct'"),
        ({"durable": True}, "durable", "received 'true' but current is 'false'"),
        ({"auto_delete": True}, "auto_delete", "received 'true' but current is 'false'"),
        ({"internal": True}, "internal", "received 'true' but current is 'false'"),
    ],
)
def test_different_redeclare_is_refused(broker, channel, change, name, detail):
    channel.exchange_declare("events")
    text = f"inequivalent arg '{name}' for exchange 'events' in vhost '{broker.vhost}': {detail}"
    with channel_error(406, text):
        channel.exchange_declare("events", **change)


def test_unknown_type_is_refused(channel):
    with channel_error(406, "unknown exchange type 'sideways'"):
        channel.exchange_declare("events", "sideways")


def test_delete_takes_the_bindings_along(channel, queue):
    channel.exchange_declare("events", "fanout")
    channel.queue_bind(queue, "events")
    channel.basic_publish("events", "", b"before")
    channel.exchange_delete("events")
    channel.exchange_delete("events")
    channel.exchange_declare("events", "fanout")
    channel.basic_publish("events", "", b"after")
    assert bodies(drain(channel, queue)) == [b"before"]


def test_delete_if_unused(broker, channel, queue):
    channel.exchange_declare("events")
    channel.queue_bind(queue, "events", "k")
    with channel_error(406, f"exchange 'events' in vhost '{broker.vhost}' in use"):
        broker.channel().exchange_delete("events", if_unused=True)
    channel.queue_unbind(queue, "events", "k")
    channel.exchange_delete("events", if_unused=True)
    with channel_error(404):
        channel.exchange_declare("events", passive=True)


@pytest.mark.parametrize("removal", ["unbind", "delete the queue"])
def test_auto_delete_exchange_goes_with_its_last_binding(channel, queue, removal):
    channel.exchange_declare("events", auto_delete=True)
    channel.queue_bind(queue, "events", "first")
    channel.queue_bind(queue, "events", "last")
    channel.queue_unbind(queue, "events", "first")
    channel.exchange_declare("events", passive=True)
    if removal == "unbind":
        channel.queue_unbind(queue, "events", "last")
    else:
        channel.queue_delete(queue)
    with channel_error(404):
        channel.exchange_declare("events", passive=True)


def test_internal_exchange_refuses_publishes(broker):
    channel = broker.channel(confirm=True)
    channel.exchange_declare("inner", internal=True)
    with channel_error(403, "cannot publish to internal exchange 'inner'"):
        channel.basic_publish("inner", "", b"")


def test_publish_to_a_deleted_exchange_closes_the_channel(broker, channel, wire):
    channel.exchange_declare("events")
    wire.call(spec.Confirm.Select())
    wire.publish("k", b"", exchange="events")
    wire.expect(spec.Basic.Ack)
    channel.exchange_delete("events")
    wire.publish("k", b"", exchange="events")
    close = wire.expect_channel_close(404)
    assert close.reply_text == f"NOT_FOUND - no exchange 'events' in vhost '{broker.vhost}'"
    assert (close.class_id, close.method_id) == (60, 40)


def test_no_wait_methods_act_without_a_reply(wire):
    def counts():
        reply = wire.call(spec.Queue.Declare(queue="q", passive=True))
        return reply.message_count, reply.consumer_count

    wire.send(spec.Exchange.Declare(exchange="x", type="fanout", durable=True, nowait=True))
    wire.send(spec.Queue.Declare(queue="q", durable=True, nowait=True))
    wire.send(spec.Queue.Bind(queue="q", exchange="x", nowait=True))
    wire.publish("", b"routed", exchange="x")
    wait_for(lambda: counts() == (1, 0))
    wire.send(spec.Queue.Purge(queue="q", nowait=True))
    wire.send(spec.Basic.Consume(queue="q", consumer_tag="c", nowait=True))
    assert counts() == (0, 1)
    wire.send(spec.Basic.Cancel("c", nowait=True))
    assert counts() == (0, 0)

    wire.send(spec.Confirm.Select(nowait=True))
    wire.publish("q", b"confirmed")
    assert wire.expect(spec.Basic.Ack).delivery_tag == 1

    wire.send(spec.Queue.Delete(queue="q", nowait=True))
    wire.send(spec.Exchange.Delete(exchange="x", nowait=True))
    assert wire.call(spec.Queue.Declare(queue="q")).message_count == 0
    wire.send(spec.Exchange.Declare(exchange="x", passive=True))
    wire.expect_channel_close(404)
