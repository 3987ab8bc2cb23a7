"""`x-group-header`: one message of a key at a time, in order, while keys take turns."""

import random
import time
from collections import defaultdict

import pytest

from support.commands import leveret
from support.messages import Consumer, bodies, drain, get, numbered, publish, publish_backlog, sync
from support.queues import declare
from support.waiting import pump_until

pytestmark = [pytest.mark.confirms, pytest.mark.leveret_only]


def publish_keyed(channel, *names):
    """The key of `a1` is `a`."""
    for name in names:
        publish(channel, "jobs", name, headers={"tenant": name[:1]})


def hold_all(channel):
    """Takes all that the queue will give without an ack, and returns the tags by body."""
    held = {}
    while (got := channel.basic_get("jobs"))[0]:
        held[got[2].decode()] = got[0].delivery_tag
    return held


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_a_key_waits_for_its_earlier_message_and_others_do_not(channel, queue_type):
    declare(channel, "jobs", queue_type, group_header="tenant")
    publish_keyed(channel, "a1", "a2", "b1", "a3", "b2")
    held = hold_all(channel)
    assert list(held) == ["a1", "b1"]
    channel.basic_ack(held["b1"])
    assert list(hold_all(channel)) == ["b2"]
    channel.basic_reject(held["a1"], requeue=False)
    assert list(hold_all(channel)) == ["a2"]


def test_messages_without_the_header_are_unconstrained(channel):
    declare(channel, "jobs", group_header="tenant")
    publish_keyed(channel, "a1", "a2")
    publish(channel, "jobs", "x", "y")
    publish(channel, "jobs", "z", headers={"other": "a"})
    assert list(hold_all(channel)) == ["a1", "x", "y", "z"]


def test_a_requeued_message_is_again_the_first_of_its_key(broker, channel):
    declare(channel, "jobs", group_header="tenant")
    publish_keyed(channel, "a1", "a2")
    channel.basic_nack(hold_all(channel)["a1"])
    assert list(hold_all(channel)) == ["a1"]
    channel.connection.close()
    assert list(hold_all(broker.channel())) == ["a1"]


def test_a_key_stays_busy_through_a_delayed_retry(channel):
    declare(
        channel, "jobs", group_header="tenant", delayed_retry_type="all", delayed_retry_min=2000
    )
    publish_keyed(channel, "a1", "a2", "b1", "b2")
    held, returned_at = hold_all(channel), time.monotonic()
    channel.basic_nack(held["a1"])
    channel.basic_ack(held["b1"])
    assert [get(channel, "jobs").body for _ in range(2)] == [b"b2", b"a1"]
    assert time.monotonic() - returned_at >= 1.99
    assert hold_all(channel) == {}


@pytest.mark.parametrize("kill", [False, True])
def test_what_was_out_or_waiting_for_a_retry_goes_first_after_a_restart(broker, channel, kill):
    retry = {"delayed_retry_type": "returned", "delayed_retry_min": 200}
    declare(channel, "jobs", group_header="tenant", **retry)
    publish_keyed(channel, "a1", "a2", "b1", "b2", "c1", "c2")
    held = hold_all(channel)
    channel.basic_nack(held["b1"])
    channel.basic_ack(held["c1"])
    sync(channel)
    broker.restart(kill)
    channel = broker.channel()
    assert {get(channel, "jobs").body for _ in range(3)} == {b"a1", b"b1", b"c2"}
    assert hold_all(channel) == {}


def test_a_busy_tenant_takes_only_its_turn(broker, channel):
    declare(channel, "jobs", group_header="tenant")
    publish_backlog(broker, "jobs", numbered(3000), headers={"tenant": "busy"})
    publish_keyed(channel, "a1", "a2", "b1")
    served = [get(channel, "jobs", auto_ack=True).body for _ in range(7)]
    assert served == [b"0", b"a1", b"b1", b"1", b"a2", b"2", b"3"]


def test_a_policy_orders_a_queue_that_has_a_backlog(broker, channel):
    declare(channel, "jobs")
    publish_keyed(channel, "a1", "a2", "b1")
    leveret(broker, "ctl", "set_policy", "ordered", "^jobs$", '{"group-header": "tenant"}')
    assert list(hold_all(channel)) == ["a1", "b1"]


def test_many_consumers_that_requeue_keep_each_key_in_order_across_a_kill(broker, channel):
    declare(channel, "jobs", group_header="tenant")
    keys, each, chance = "abcdefgh", 40, random.Random(7)
    publish_keyed(channel, *(f"{key}{number}" for number in range(each) for key in keys))
    acked = defaultdict(int)

    def work(total):
        """Settles in random order, until `total` messages are acked."""
        connection = broker.connect()
        consumers = [Consumer(connection.channel(), "jobs") for _ in range(3)]

        def out():
            return [(consumer, message) for consumer in consumers for message in consumer.messages]

        while sum(acked.values()) < total:
            held = pump_until(connection, out)
            assert len({message.body[:1] for _, message in held}) == len(held)
            consumer, message = chance.choice(held)
            consumer.messages.remove(message)
            key, number = message.body[:1], int(message.body[1:])
            assert number == acked[key]
            if chance.random() < 0.25:
                consumer.channel.basic_nack(message.method.delivery_tag)
            else:
                consumer.channel.basic_ack(message.method.delivery_tag)
                acked[key] += 1
        last = connection.channel()
        last.confirm_delivery()
        sync(last)

    work(len(keys) * each // 2)
    broker.restart(kill=True)
    work(len(keys) * each)
    assert bodies(drain(broker.channel(), "jobs")) == []


def test_priority_does_not_overtake_within_a_key(channel):
    declare(channel, "jobs", "quorum", group_header="tenant")
    publish(channel, "jobs", "a1", headers={"tenant": "a"}, priority=0)
    publish(channel, "jobs", "a2", headers={"tenant": "a"}, priority=9)
    assert list(hold_all(channel)) == ["a1"]


def test_setting_the_header_waits_for_what_is_already_out(broker, channel):
    declare(channel, "jobs")
    publish_keyed(channel, "a1", "a2", "b1")
    first, _, _ = channel.basic_get("jobs")
    leveret(broker, "update", "jobs", "x-group-header=tenant")
    assert hold_all(channel) == {}
    channel.basic_ack(first.delivery_tag)
    assert list(hold_all(channel)) == ["a2", "b1"]
