"""Replies through the pseudo-queue amq.rabbitmq.reply-to."""

import pika.exceptions
import pytest

from support.errors import channel_error
from support.messages import Consumer, bodies, get, is_accepted, is_routed, publish
from support.queues import declare
from support.waiting import wait_for

pytestmark = pytest.mark.confirms


REPLY_TO = "amq.rabbitmq.reply-to"


def request(broker, server):
    """Sends a request from a new client, and returns its consumer and reply address."""
    declare(server, "requests")
    replies = Consumer(broker.channel(), REPLY_TO, auto_ack=True)
    publish(replies.channel, "requests", b"question", reply_to=REPLY_TO)
    return replies, get(server, "requests", auto_ack=True).properties.reply_to


def test_each_requester_gets_its_own_replies(broker, channel):
    clients = [request(broker, channel) for _ in range(2)]
    for _, address in clients:
        assert address.startswith(f"{REPLY_TO}.")
        assert is_routed(channel, address, address.encode(), correlation_id="id")
    for replies, address in clients:
        [reply] = replies.wait(1)
        assert (reply.body, reply.properties.correlation_id) == (address.encode(), "id")
        assert (reply.method.exchange, reply.method.routing_key) == ("", address)


def test_replies_keep_their_order(broker, channel):
    replies, address = request(broker, channel)
    publish(channel, address, b"1", b"2", b"3")
    assert bodies(replies.wait(3)) == [b"1", b"2", b"3"]


@pytest.mark.parametrize("passive", [True, False])
def test_pseudo_queue_can_be_declared(channel, passive):
    reply = channel.queue_declare(REPLY_TO, passive=passive).method
    assert (reply.message_count, reply.consumer_count) == (0, 1)


def test_address_exists_while_its_requester_does(broker, channel):
    replies, address = request(broker, channel)

    def has_consumer():
        try:
            return channel.connection.channel().queue_declare(address, True).method.consumer_count
        except pika.exceptions.ChannelClosedByBroker:
            return 0

    assert has_consumer()
    replies.channel.connection.close()
    wait_for(lambda: not has_consumer())
    assert is_accepted(channel, address, b"too late")


def test_reply_consumer_must_be_no_ack(channel):
    with channel_error(406, "reply consumer cannot acknowledge"):
        Consumer(channel, REPLY_TO)


def test_channel_has_one_reply_consumer(channel):
    Consumer(channel, REPLY_TO, auto_ack=True)
    with channel_error(406, "reply consumer already set"):
        Consumer(channel, REPLY_TO, auto_ack=True)


def test_request_needs_a_reply_consumer(channel):
    channel.basic_cancel(Consumer(channel, REPLY_TO, auto_ack=True).tag)
    with channel_error(406, "fast reply consumer does not exist"):
        publish(channel, "requests", b"question", reply_to=REPLY_TO)


@pytest.mark.leveret_only
def test_no_confirmed_reply_is_lost_to_a_requester_that_reads_late(broker):
    server = broker.channel(confirm=True)
    replies, address = request(broker, server)
    confirmed = sum(is_accepted(server, address, b"x" * 100_000) for _ in range(600))
    assert confirmed > 300
    assert len(replies.wait(confirmed)) == confirmed
