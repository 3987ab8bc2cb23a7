"""The x-consistent-hash exchange."""

import pytest

from support.messages import bodies, drain, is_routed, numbered, publish
from support.queues import declare_bound, ready_count

pytestmark = pytest.mark.confirms


QUEUES = ["a", "b", "c"]


def declare_ring(channel, arguments=None, weights=(1, 1, 1)):
    channel.exchange_declare("ring", "x-consistent-hash", durable=True, arguments=arguments)
    for queue, weight in zip(QUEUES, weights, strict=False):
        declare_bound(channel, queue, "ring", str(weight))


def placement(broker, fields=lambda number: {"key": str(number)}, count=60):
    """Publishes numbered messages and returns those that each queue got."""
    channel = broker.channel()
    channel.tx_select()
    for number, body in enumerate(numbered(count)):
        options = fields(number)
        publish(channel, options.pop("key"), body, exchange="ring", **options)
    channel.tx_commit()
    placed = {queue: set(bodies(drain(channel, queue))) for queue in QUEUES}
    assert sorted(body for share in placed.values() for body in share) == sorted(numbered(count))
    return placed


@pytest.mark.parametrize(
    ("arguments", "properties"),
    [
        ({"hash-header": "h"}, lambda number: {"headers": {"h": str(number)}}),
        ({"hash-property": "message_id"}, lambda number: {"message_id": str(number)}),
        ({"hash-property": "correlation_id"}, lambda number: {"correlation_id": str(number)}),
        ({"hash-property": "timestamp"}, lambda number: {"timestamp": number + 1}),
    ],
    ids=["header", "message_id", "correlation_id", "timestamp"],
)
def test_header_or_property_decides_instead_of_the_key(broker, channel, arguments, properties):
    declare_ring(channel, arguments)
    first = placement(broker, lambda number: {"key": "same"} | properties(number))
    assert all(first.values())
    assert placement(broker, lambda number: {"key": f"k{number}"} | properties(number)) == first


def test_keys_spread_and_each_stays_with_its_queue(broker, channel):
    declare_ring(channel)
    first = placement(broker)
    assert all(first.values())
    assert placement(broker) == first


def test_weights_set_the_shares(broker, channel):
    declare_ring(channel, weights=(10, 10, 80))
    assert 200 < len(placement(broker, count=300)["c"]) < 280


def test_a_new_queue_takes_keys_and_moves_no_others(broker, channel):
    declare_ring(channel)
    channel.queue_unbind("c", "ring", "1")
    before = placement(broker)
    channel.queue_bind("c", "ring", "1")
    after = placement(broker)
    assert not before["c"]
    assert after["c"]
    assert after["a"] <= before["a"]
    assert after["b"] <= before["b"]


def test_messages_without_the_header_share_one_queue(channel):
    declare_ring(channel, {"hash-header": "h"})
    for key in "uvwxyz":
        publish(channel, key, b"m", exchange="ring")
    assert sorted(ready_count(channel, queue) for queue in QUEUES) == [0, 0, 6]


def test_empty_ring_routes_nothing(channel):
    declare_ring(channel, weights=())
    assert not is_routed(channel, "key", exchange="ring")


@pytest.mark.leveret_only
def test_placement_survives_a_kill(broker, channel):
    declare_ring(channel, weights=(3, 1, 2))

    def transient(number):
        return {"key": str(number), "delivery_mode": 1}

    before = placement(broker, transient)
    broker.restart(kill=True)
    assert placement(broker, transient) == before
