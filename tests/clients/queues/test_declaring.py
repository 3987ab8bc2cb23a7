"""Declaring, owning, purging and deleting queues."""

import re

import pytest
from pika import spec

from support.errors import channel_error
from support.messages import Consumer, bodies, drain, get, numbered, publish_all
from support.queues import queue_exists, wait_until_deleted, wait_until_ready

USES_OF_A_QUEUE = {
    "passive": lambda channel, queue: channel.queue_declare(queue, passive=True),
    "bind": lambda channel, queue: channel.queue_bind(queue, "amq.direct", "k"),
    "purge": lambda channel, queue: channel.queue_purge(queue),
    "get": lambda channel, queue: channel.basic_get(queue),
    "consume": Consumer,
}


def test_server_names_are_unique(channel):
    names = {channel.queue_declare("").method.queue for _ in range(20)}
    assert len(names) == 20
    assert all(re.fullmatch(r"amq\.gen-[\w-]{22}", name) for name in names)


def test_reserved_prefix_is_refused(channel):
    with channel_error(403, "queue name 'amq.mine' contains reserved prefix 'amq.*'"):
        channel.queue_declare("amq.mine")


def test_line_breaks_are_removed_from_names(wire):
    assert wire.call(spec.Queue.Declare(queue="or\r\nders")).queue == "orders"


@pytest.mark.parametrize("use", USES_OF_A_QUEUE)
def test_missing_queue_is_not_found(broker, channel, use):
    with channel_error(404, f"NOT_FOUND - no queue 'missing' in vhost '{broker.vhost}'"):
        USES_OF_A_QUEUE[use](channel, "missing")


def test_empty_name_needs_an_earlier_declare(channel):
    with channel_error(404, "no previously declared queue"):
        channel.basic_get("")


@pytest.mark.parametrize("flag", ["durable", "auto_delete"])
def test_different_redeclare_is_refused(broker, channel, flag):
    channel.queue_declare("q", **{flag: True})
    channel.queue_declare("q", passive=True)
    text = (
        f"PRECONDITION_FAILED - inequivalent arg '{flag}' for queue 'q' in vhost "
        f"'{broker.vhost}': received 'false' but current is 'true'"
    )
    with channel_error(406, text):
        channel.queue_declare("q")


def test_declare_counts_ready_messages_and_consumers(channel, queue):
    publish_all(channel, queue, numbered(5))
    channel.basic_qos(prefetch_count=2)
    Consumer(channel, queue).wait(2)
    wait_until_ready(channel, queue, 3)
    reply = channel.queue_declare(queue, durable=True, arguments={"unknown": 1}).method
    assert (reply.message_count, reply.consumer_count) == (3, 1)


def test_purge_spares_unacked_messages(channel, queue):
    publish_all(channel, queue, numbered(5))
    wait_until_ready(channel, queue, 5)
    held = get(channel, queue)
    assert channel.queue_purge(queue).method.message_count == 4
    channel.basic_reject(held.method.delivery_tag)
    assert bodies(drain(channel, queue)) == [b"0"]


def test_delete_counts_ready_messages_and_may_be_repeated(channel, queue):
    publish_all(channel, queue, numbered(5))
    wait_until_ready(channel, queue, 5)
    get(channel, queue)
    assert channel.queue_delete(queue).method.message_count == 4
    assert channel.queue_delete(queue).method.message_count == 0
    assert not queue_exists(channel.connection, queue)


def test_conditional_delete(broker, channel, queue):
    publish_all(channel, queue, [b"m"])
    wait_until_ready(channel, queue, 1)
    with channel_error(406, f"queue '{queue}' in vhost '{broker.vhost}' not empty"):
        broker.channel().queue_delete(queue, if_empty=True)
    consumer = Consumer(channel, queue, auto_ack=True)
    consumer.wait(1)
    with channel_error(406, f"queue '{queue}' in vhost '{broker.vhost}' in use"):
        broker.channel().queue_delete(queue, if_unused=True)
    channel.basic_cancel(consumer.tag)
    channel.queue_delete(queue, if_empty=True, if_unused=True)
    assert not queue_exists(channel.connection, queue)


def test_exclusive_queue_is_locked_to_its_connection(broker, channel):
    channel.queue_declare("mine", exclusive=True)
    stranger = broker.connect()
    for use in (
        *USES_OF_A_QUEUE.values(),
        lambda channel, queue: channel.queue_declare(queue, exclusive=True),
        lambda channel, queue: channel.queue_delete(queue),
    ):
        with channel_error(405, "cannot obtain exclusive access to locked queue 'mine'"):
            use(stranger.channel(), "mine")

    stranger.channel().basic_publish("", "mine", b"anyone may publish")
    sibling = channel.connection.channel()
    channel.close()
    assert get(sibling, "mine").body == b"anyone may publish"


def test_redeclare_cannot_change_exclusivity(channel):
    channel.queue_declare("shared")
    with channel_error(405):
        channel.queue_declare("shared", exclusive=True)


@pytest.mark.parametrize("ending", ["close", "cut"])
def test_exclusive_and_auto_delete_queues_go_with_their_connection(channel, wire, ending):
    wire.call(spec.Queue.Declare(queue="exclusive", exclusive=True))
    wire.call(spec.Queue.Declare(queue="automatic", auto_delete=True))
    wire.call(spec.Basic.Consume(queue="automatic"))
    if ending == "close":
        wire.call(spec.Connection.Close(200, "", 0, 0), 0)
    wire.cut()
    wait_until_deleted(channel.connection, "exclusive")
    wait_until_deleted(channel.connection, "automatic")


def test_auto_delete_queue_goes_with_its_last_consumer(broker, channel):
    declarer = broker.channel()
    declarer.queue_declare("q", auto_delete=True)
    declarer.basic_get("q")
    declarer.connection.close()

    first, last = Consumer(channel, "q"), Consumer(channel, "q")
    channel.basic_cancel(first.tag)
    assert queue_exists(channel.connection, "q")
    channel.basic_cancel(last.tag)
    wait_until_deleted(channel.connection, "q")
