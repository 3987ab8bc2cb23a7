"""Get, ack, nack, reject and recover, and where a requeued message goes."""

import pytest
from pika import spec

from support.errors import channel_error
from support.messages import Consumer, bodies, drain, get, numbered, publish_all
from support.queues import wait_until_ready


@pytest.fixture
def queue(channel, queue):
    """Holds the messages 0 to 5."""
    publish_all(channel, queue, numbered(6))
    wait_until_ready(channel, queue, 6)
    return queue


def take(channel, queue, count):
    return [get(channel, queue) for _ in range(count)]


def contents(channel, queue, count):
    """Each message's number, with a star if it is flagged redelivered."""
    wait_until_ready(channel, queue, count)
    return " ".join(m.body.decode() + "*" * m.method.redelivered for m in drain(channel, queue))


def test_get_counts_what_is_left(channel, queue):
    assert [m.method.message_count for m in drain(channel, queue)] == [5, 4, 3, 2, 1, 0]
    assert channel.basic_get(queue) == (None, None, None)


@pytest.mark.parametrize(
    ("settle", "left"),
    [
        pytest.param(lambda c: c.basic_ack(2), "0* 2* 3* 4 5", id="ack"),
        pytest.param(lambda c: c.basic_ack(3, multiple=True), "3* 4 5", id="ack multiple"),
        pytest.param(lambda c: c.basic_ack(0, multiple=True), "4 5", id="ack all"),
        pytest.param(lambda c: c.basic_reject(2, requeue=False), "0* 2* 3* 4 5", id="reject"),
        pytest.param(lambda c: c.basic_nack(3, True, requeue=False), "3* 4 5", id="nack multiple"),
        pytest.param(lambda c: c.basic_nack(0, True, requeue=False), "4 5", id="nack all"),
    ],
)
def test_closing_a_channel_requeues_only_what_is_unsettled(broker, channel, queue, settle, left):
    worker = broker.channel()
    take(worker, queue, 4)
    settle(worker)
    worker.close()
    assert contents(channel, queue, len(left.split())) == left


def test_requeued_messages_return_to_their_positions(channel, queue):
    take(channel, queue, 4)
    channel.basic_reject(3)
    channel.basic_nack(1)
    channel.basic_reject(4)
    assert contents(channel, queue, 5) == "0* 2* 3* 4 5"


def test_multiple_nack_skips_what_is_settled(channel, queue):
    take(channel, queue, 4)
    channel.basic_ack(2)
    channel.basic_nack(3, multiple=True)
    assert contents(channel, queue, 4) == "0* 2* 4 5"


def test_recover_delivers_again_with_new_tags(channel, queue):
    consumer = Consumer(channel, queue)
    consumer.wait(6)
    channel.basic_ack(1)
    channel.basic_recover(requeue=True)
    again = consumer.wait(11)[6:]
    assert bodies(again) == numbered(1, 6)
    assert [m.method.delivery_tag for m in again] == [7, 8, 9, 10, 11]
    assert all(m.method.redelivered for m in again)


def test_no_ack_deliveries_never_return(broker, channel, queue):
    worker = broker.channel()
    get(worker, queue, auto_ack=True)
    Consumer(worker, queue, auto_ack=True).wait(5)
    worker.connection.close()
    assert drain(channel, queue) == []


@pytest.mark.parametrize(
    "method",
    [
        pytest.param(spec.Basic.Ack(9), id="never delivered"),
        pytest.param(spec.Basic.Ack(9, multiple=True), id="never delivered, multiple"),
        pytest.param(spec.Basic.Ack(1), id="already acked"),
        pytest.param(spec.Basic.Ack(2), id="no-ack"),
        pytest.param(spec.Basic.Ack(0), id="zero"),
        pytest.param(spec.Basic.Nack(9), id="nack"),
        pytest.param(spec.Basic.Reject(9), id="reject"),
    ],
)
def test_unknown_tag_closes_the_channel(queue, wire, method):
    for no_ack in (False, True):
        wire.call(spec.Basic.Get(queue=queue, no_ack=no_ack))
        wire.read_content()
    wire.send(spec.Basic.Ack(1))
    wire.send(method)
    close = wire.expect_channel_close(406)
    assert close.reply_text == f"PRECONDITION_FAILED - unknown delivery tag {method.delivery_tag}"
    assert (close.class_id, close.method_id) == divmod(method.INDEX, 1 << 16)


def test_channel_error_requeues_its_deliveries(broker, channel, queue):
    worker = broker.channel()
    take(worker, queue, 2)
    with channel_error(404):
        worker.basic_get("missing")
    assert contents(channel, queue, 6) == "0* 1* 2 3 4 5"


def test_two_queues_share_one_sequence_of_tags(broker, channel, queue):
    channel.queue_declare("second")
    publish_all(channel, "second", numbered(3))
    worker = broker.channel()
    messages = Consumer(worker, queue).wait(6) + Consumer(worker, "second").wait(3)
    assert [m.method.delivery_tag for m in messages] == list(range(1, 10))
    worker.basic_ack(8, multiple=True)
    worker.close()
    assert contents(channel, "second", 1) == "2*"
    assert drain(channel, queue) == []


def test_socket_cut_during_delivery_returns_each_message_once(channel, queue, wire):
    # More than the socket buffers hold, so some are still inside the broker at the cut.
    large = [body.ljust(100_000) for body in numbered(6, 200)]
    publish_all(channel, queue, large)
    wait_until_ready(channel, queue, 200)
    wire.call(spec.Basic.Consume(queue=queue))
    for _ in range(10):
        wire.read_delivery()
    wire.cut()
    wait_until_ready(channel, queue, 200)
    returned = drain(channel, queue)
    assert bodies(returned) == numbered(6) + large
    assert all(message.method.redelivered for message in returned[:10])


def test_deliveries_of_a_deleted_queue_can_still_be_settled(broker, channel, queue):
    take(channel, queue, 2)
    operator = broker.channel()
    operator.queue_delete(queue)
    operator.queue_declare(queue, durable=True)
    channel.basic_ack(1)
    channel.basic_reject(2)
    publish_all(channel, queue, [b"new"])
    assert contents(channel, queue, 1) == "new"
