"""Bindings between exchanges, and alternate exchanges."""

import pytest

from support.errors import channel_error
from support.messages import bodies, drain, header, is_routed, publish
from support.queues import declare_bound, ready_count

pytestmark = pytest.mark.confirms


def test_each_exchange_in_a_chain_filters(channel):
    channel.exchange_declare("inner", "direct", internal=True)
    channel.exchange_bind("inner", "amq.topic", "a.*")
    declare_bound(channel, "q", "inner", "a.b")
    channel.queue_bind("q", "inner", "c.d")
    for key in ("a.b", "a.c", "c.d"):
        publish(channel, key, key.encode(), exchange="amq.topic")
    [message] = drain(channel, "q")
    assert (message.method.exchange, message.body) == ("amq.topic", b"a.b")


def test_exchange_cycle_gives_each_queue_one_copy(channel):
    for name in "abc":
        channel.exchange_declare(name, "fanout")
        declare_bound(channel, name, name)
        declare_bound(channel, "all", name)
    for source, destination in ("ab", "bc", "ca", "aa"):
        channel.exchange_bind(destination, source)
    publish(channel, "", b"m", exchange="b")
    assert [ready_count(channel, queue) for queue in ("a", "b", "c", "all")] == [1, 1, 1, 1]


@pytest.mark.parametrize("removal", ["unbind", "delete"])
def test_exchange_binding_can_be_removed(channel, removal):
    channel.exchange_declare("inner", "fanout")
    channel.exchange_bind("inner", "amq.fanout")
    declare_bound(channel, "q", "inner")
    assert is_routed(channel, "", exchange="amq.fanout")
    if removal == "unbind":
        channel.exchange_unbind("inner", "amq.fanout", "")
    else:
        channel.exchange_delete("inner")
        channel.exchange_declare("inner", "fanout")
        channel.queue_bind("q", "inner")
    assert not is_routed(channel, "", exchange="amq.fanout")


def test_auto_delete_source_goes_with_its_last_destination(channel):
    channel.exchange_declare("source", "fanout", auto_delete=True)
    channel.exchange_declare("destination", "fanout")
    channel.exchange_bind("destination", "source")
    channel.exchange_delete("destination")
    with channel_error(404, "no exchange 'source'"):
        channel.exchange_declare("source", passive=True)


def test_alternate_exchanges_take_only_what_is_unrouted(channel):
    channel.exchange_declare("first", arguments={"alternate-exchange": "second"})
    channel.exchange_declare("second", arguments={"alternate-exchange": "amq.fanout"})
    declare_bound(channel, "a", "first", "a")
    declare_bound(channel, "b", "second", "b")
    declare_bound(channel, "rest", "amq.fanout")
    for key in "abc":
        assert is_routed(channel, key, key.encode(), exchange="first")
    assert [bodies(drain(channel, q)) for q in ("a", "b", "rest")] == [[b"a"], [b"b"], [b"c"]]


@pytest.mark.parametrize("alternate", ["missing", "x"])
def test_missing_or_circular_alternate_returns_the_message(channel, alternate):
    channel.exchange_declare("x", arguments={"alternate-exchange": alternate})
    assert not is_routed(channel, "key", exchange="x")


def test_binding_that_reaches_no_queue_skips_the_alternate(channel):
    channel.exchange_declare("x", arguments={"alternate-exchange": "amq.fanout"})
    channel.exchange_declare("dead-end")
    channel.exchange_bind("dead-end", "x", "key")
    declare_bound(channel, "rest", "amq.fanout")
    assert not is_routed(channel, "key", exchange="x")


def test_routes_survive_a_kill(broker, channel):
    arguments = {"alternate-exchange": "amq.fanout"}
    channel.exchange_declare("outer", "topic", durable=True, arguments=arguments)
    channel.exchange_declare("inner", "headers", durable=True)
    channel.exchange_bind("inner", "outer", "a.#")
    channel.exchange_bind("inner", "outer", "removed")
    channel.exchange_unbind("inner", "outer", "removed")
    declare_bound(channel, "q", "inner", arguments={"x-match": "any", "k": 1, "j": 2})
    declare_bound(channel, "rest", "amq.fanout")
    publish(channel, "nowhere", b"before", headers={"BCC": ["q"]})

    broker.restart(kill=True)
    channel = broker.channel(confirm=True)
    for key in ("a.b", "removed"):
        publish(channel, key, key.encode(), exchange="outer", headers={"k": 1})
    before, after = drain(channel, "q")
    assert (before.body, header(before, "BCC"), after.body) == (b"before", None, b"a.b")
    assert bodies(drain(channel, "rest")) == [b"removed"]
