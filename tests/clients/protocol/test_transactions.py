"""tx.select, tx.commit and tx.rollback."""

import pytest

from support.broker import kill_during
from support.errors import channel_error
from support.messages import (
    Consumer,
    bodies,
    drain,
    get,
    numbered,
    publish,
    publish_backlog,
    reject_next,
)
from support.queues import declare, declare_with_dead_letters, ready_count, wait_until_ready
from support.waiting import pump_until

pytestmark = pytest.mark.confirms


LIMITED = "[limits]\nmax_transaction_bytes = 100000\n"


def transactional(broker):
    channel = broker.channel()
    channel.tx_select()
    return channel


@pytest.fixture
def tx(broker):
    return transactional(broker)


def test_publishes_appear_at_the_commit(channel, tx, queue_type):
    declare(channel, "q", queue_type)
    publish(tx, "q", b"rolled back")
    tx.tx_rollback()
    publish(tx, "q", b"1", b"2")
    assert ready_count(tx, "q") == 0
    tx.tx_commit()
    publish(tx, "q", b"never committed")
    tx.close()
    assert bodies(drain(channel, "q")) == [b"1", b"2"]


def test_only_committed_acks_count(channel, tx, queue_type):
    declare(channel, "q", queue_type)
    publish(channel, "q", b"committed", b"not committed")
    tx.basic_ack(get(tx, "q").method.delivery_tag)
    tx.tx_commit()
    tx.basic_ack(get(tx, "q").method.delivery_tag)
    tx.close()
    message = get(channel, "q")
    assert (message.body, message.method.redelivered) == (b"not committed", True)
    assert ready_count(channel, "q") == 0


def test_rollback_requeues_nothing_and_the_tag_stays_valid(channel, tx):
    declare(channel, "q")
    publish(channel, "q", b"m")
    tag = get(tx, "q").method.delivery_tag
    tx.basic_ack(tag)
    tx.tx_rollback()
    assert ready_count(tx, "q") == 0
    tx.basic_reject(tag, requeue=True)
    assert ready_count(tx, "q") == 0
    tx.tx_commit()
    wait_until_ready(channel, "q", 1)


def test_reject_dead_letters_at_the_commit(channel, tx):
    declare_with_dead_letters(channel, "q")
    publish(channel, "q", b"m")
    reject_next(tx, "q")
    assert ready_count(tx, "dead") == 0
    tx.tx_commit()
    assert get(channel, "dead").body == b"m"


def test_ack_frees_prefetch_at_the_commit(channel, tx):
    declare(channel, "q")
    publish(channel, "q", b"1", b"2")
    tx.basic_qos(prefetch_count=1)
    consumer = Consumer(tx, "q")
    tx.basic_ack(consumer.wait(1)[0].method.delivery_tag)
    assert ready_count(tx, "q") == 1
    tx.tx_commit()
    assert bodies(consumer.wait(2)) == [b"1", b"2"]


def test_unroutable_message_is_returned_only_if_committed(tx):
    returned = []
    tx.add_on_return_callback(
        lambda _, method, __, body: returned.append((method.reply_code, body))
    )
    publish(tx, "nowhere", b"rolled back", mandatory=True)
    tx.tx_rollback()
    publish(tx, "nowhere", b"committed", mandatory=True)
    tx.tx_commit()
    assert pump_until(tx.connection, lambda: returned) == [(312, b"committed")]


def test_tag_cannot_be_acked_twice_in_one_transaction(channel, tx):
    declare(channel, "q")
    publish(channel, "q", b"m")
    tag = get(tx, "q").method.delivery_tag
    with channel_error(406, f"unknown delivery tag {tag}"):
        tx.basic_ack(tag)
        tx.basic_ack(tag)
        tx.tx_commit()
    assert get(channel, "q").body == b"m"


@pytest.mark.parametrize(
    ("first", "second", "text"),
    [
        ("basic_qos", "tx_commit", "channel is not transactional"),
        ("basic_qos", "tx_rollback", "channel is not transactional"),
        ("confirm_delivery", "tx_select", "cannot switch from confirm to tx mode"),
        ("tx_select", "confirm_delivery", "cannot switch from tx to confirm mode"),
    ],
)
def test_channel_must_be_in_the_right_mode(broker, first, second, text):
    channel = broker.channel()
    getattr(channel, first)()
    with channel_error(406, text):
        getattr(channel, second)()


def test_oversized_transaction_closes_the_channel_and_publishes_nothing(start_broker):
    broker = start_broker(LIMITED)
    tx = transactional(broker)
    declare(tx, "q")
    with channel_error(406, "transaction"):
        publish(tx, "q", *numbered(11, size=10_000))
        tx.tx_commit()
    assert ready_count(tx.connection.channel(), "q") == 0


def test_size_limit_starts_again_with_each_transaction(start_broker):
    tx = transactional(start_broker(LIMITED))
    declare(tx, "q")
    for end in (tx.tx_commit, tx.tx_rollback, tx.tx_commit):
        publish(tx, "q", *numbered(7, size=10_000))
        end()
    assert ready_count(tx, "q") == 14


@pytest.mark.leveret_only
def test_kill_keeps_what_was_committed_and_no_more(broker, channel, tx, queue_type):
    declare(channel, "q", queue_type)
    publish(channel, "q", b"acked", b"ack not committed")
    tx.basic_ack(get(tx, "q").method.delivery_tag)
    publish(tx, "q", b"committed")
    tx.tx_commit()
    tx.basic_ack(get(tx, "q").method.delivery_tag)
    publish(tx, "q", b"not committed")
    ready_count(tx, "q")
    broker.restart(kill=True)
    assert bodies(drain(broker.channel(), "q")) == [b"ack not committed", b"committed"]


@pytest.mark.leveret_only
def test_kill_never_splits_a_commit(broker, channel, tx, queue_type):
    sent, batch = numbered(3000), 5
    for queue in ("from", "to", "copy"):
        declare(channel, queue, queue_type)
    publish_backlog(broker, "from", sent)

    def move_batch():
        for _ in range(batch):
            message = get(tx, "from")
            publish(tx, "to", message.body)
            publish(tx, "copy", message.body)
            tx.basic_ack(message.method.delivery_tag)
        tx.tx_commit()

    commits = kill_during(broker, move_batch, rounds=20)
    channel = broker.channel()
    moved = bodies(drain(channel, "to"))
    assert len(moved) in (commits * batch, (commits + 1) * batch)
    assert bodies(drain(channel, "copy")) == moved
    assert moved + bodies(drain(channel, "from")) == sent
