"""The x-delayed-message exchange, which is a plugin in RabbitMQ."""

import re
import time
from pathlib import Path

import pytest

from support.errors import channel_error
from support.messages import bodies, drain, header, numbered, publish, sync, take
from support.queues import declare_bound, ready_count
from support.waiting import SIXTY_DAYS_MS, wait_for

pytestmark = [pytest.mark.confirms, pytest.mark.leveret_only]


def declare_delayed(channel, routing="direct"):
    arguments = {"x-delayed-type": routing}
    channel.exchange_declare("later", "x-delayed-message", durable=True, arguments=arguments)


def publish_delayed(channel, delay_ms, *bodies, key="key", **headers):
    publish(channel, key, *bodies, exchange="later", headers={"x-delay": delay_ms} | headers)


@pytest.fixture
def channel(channel):
    declare_delayed(channel)
    declare_bound(channel, "q", "later", "key")
    return channel


def test_message_waits_for_its_delay(channel):
    started = time.monotonic()
    publish_delayed(channel, 300, b"m", kept="yes")
    [message] = take(channel, "q", 1)
    assert time.monotonic() - started >= 0.29
    assert (message.method.exchange, message.method.routing_key) == ("later", "key")
    assert (message.body, header(message, "kept")) == (b"m", "yes")


@pytest.mark.parametrize("headers", [None, {"x-delay": 0}, {"x-delay": -5000}])
def test_message_without_a_positive_delay_is_routed_at_once(channel, headers):
    publish(channel, "key", b"m", exchange="later", headers=headers)
    assert bodies(drain(channel, "q")) == [b"m"]


def publish_together(broker, *messages):
    """In one transaction, so that a slow sync cannot change the order in which they fall due."""
    channel = broker.channel()
    channel.tx_select()
    for delay_ms, body in messages:
        publish_delayed(channel, delay_ms, body)
    channel.tx_commit()


def test_messages_leave_in_due_order(broker, channel):
    publish_together(broker, (900, b"900"), (100, b"100"), (500, b"500"))
    assert bodies(take(channel, "q", 3)) == [b"100", b"500", b"900"]


def test_equal_delays_keep_the_order_of_publishing(channel):
    publish_delayed(channel, 100, *numbered(50))
    assert bodies(take(channel, "q", 50)) == numbered(50)


@pytest.mark.parametrize("delay_ms", [SIXTY_DAYS_MS, 2**32 + 1])
def test_long_delay_does_not_fire_now(channel, delay_ms):
    publish_delayed(channel, delay_ms, b"long")
    publish_delayed(channel, 100, b"short")
    assert bodies(take(channel, "q", 1)) == [b"short"]
    assert ready_count(channel, "q") == 0


@pytest.mark.parametrize(
    ("routing", "key", "arguments", "expected"),
    [
        ("topic", "a.*", None, [b"match"]),
        ("headers", "", {"colour": "red"}, [b"match"]),
        ("fanout", "", None, [b"other", b"match"]),
    ],
)
def test_delayed_type_does_the_routing(channel, routing, key, arguments, expected):
    channel.exchange_delete("later")
    declare_delayed(channel, routing)
    channel.queue_bind("q", "later", key, arguments)
    publish_delayed(channel, 50, b"other", key="b.b", colour="blue")
    publish_delayed(channel, 50, b"match", key="a.b", colour="red")
    assert bodies(take(channel, "q", len(expected))) == expected


def test_bindings_count_when_the_message_is_due(channel):
    publish_delayed(channel, 2000, b"m", key="new")
    channel.queue_bind("q", "later", "new")
    assert bodies(take(channel, "q", 1)) == [b"m"]


def test_deleting_the_exchange_drops_what_waits(channel):
    publish_delayed(channel, 2000, b"old")
    channel.exchange_delete("later")
    declare_delayed(channel)
    channel.queue_bind("q", "later", "key")
    publish_delayed(channel, 2000, b"new")
    assert bodies(take(channel, "q", 1)) == [b"new"]


@pytest.mark.parametrize("value", [None, 1, "ring", "x-delayed-message"])
def test_delayed_type_must_name_an_exchange_type(channel, value):
    arguments = {} if value is None else {"x-delayed-type": value}
    with channel_error(406, "x-delayed-type"):
        channel.exchange_declare("other", "x-delayed-message", arguments=arguments)


def test_waiting_messages_survive_a_kill_and_leave_once(broker, channel):
    publish_delayed(channel, SIXTY_DAYS_MS, b"far")
    publish_delayed(channel, 10, b"released")
    wait_for(lambda: ready_count(channel, "q"))
    sync(channel)
    publish_together(broker, (1200, b"second"), (600, b"first"))

    broker.restart(kill=True)
    channel = broker.channel(confirm=True)
    wait_for(lambda: ready_count(channel, "q") == 3)
    sync(channel)

    broker.restart(kill=True)
    channel = broker.channel(confirm=True)
    publish_delayed(channel, 50, b"last")
    assert bodies(take(channel, "q", 4)) == [b"released", b"first", b"second", b"last"]
    assert ready_count(channel, "q") == 0


def test_bodies_wait_on_disk(broker, channel):
    def heap_mib():
        status = Path(f"/proc/{broker.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) / 1024

    before = heap_mib()
    publish_delayed(channel, SIXTY_DAYS_MS, *[bytes(1 << 20)] * 300)
    wait_for(lambda: heap_mib() - before < 150)
