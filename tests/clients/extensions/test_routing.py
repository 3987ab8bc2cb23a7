"""Headers exchanges, exchange-to-exchange bindings, alternate exchanges, CC and BCC."""

import pytest

from harness import bodies, channel_error, drain, ready_count

from .steps import declare, declare_bound, header, is_routed, numbered, publish

HEADER_SETS = {
    b"none": None,
    b"a": {"a": 1},
    b"ab": {"a": 1, "b": "two"},
    b"abx": {"a": 1, "b": "two", "x-c": 3},
    b"x": {"x-c": 3},
    b"wrong": {"a": 2, "b": "one", "x-c": 4},
}


@pytest.mark.parametrize(
    ("mode", "matched"),
    [
        (None, [b"ab", b"abx"]),
        ("all", [b"ab", b"abx"]),
        ("any", [b"a", b"ab", b"abx"]),
        ("all-with-x", [b"abx"]),
        ("any-with-x", [b"a", b"ab", b"abx", b"x"]),
    ],
)
def test_headers_match_modes(channel, mode, matched):
    conditions = HEADER_SETS[b"abx"] | ({"x-match": mode} if mode else {})
    declare_bound(channel, "q", "amq.headers", arguments=conditions)
    for body, headers in HEADER_SETS.items():
        publish(channel, "ignored", body, exchange="amq.headers", headers=headers)
    assert bodies(drain(channel, "q")) == matched


@pytest.mark.parametrize(
    ("conditions", "headers", "matches"),
    [
        ({"x-match": "all"}, None, True),
        ({"x-match": "any"}, {"a": 1}, False),
        ({"a": None}, {"a": "anything"}, True),
        ({"a": None}, {"b": 1}, False),
        ({"a": 1}, {"a": "1"}, False),
        ({"a": 1}, {"a": True}, False),
        ({"a": "text"}, {"a": b"text"}, True),
        ({"a": 2**40}, {"a": 2**40}, True),
    ],
)
def test_headers_comparison(channel, conditions, headers, matches):
    declare_bound(channel, "q", "amq.headers", arguments=conditions)
    assert is_routed(channel, "", exchange="amq.headers", headers=headers) == matches


def test_unbind_needs_the_same_arguments_in_any_order(channel):
    headers = {"a": 1, "b": 2}
    declare_bound(channel, "q", "amq.headers", arguments=headers)
    channel.queue_unbind("q", "amq.headers", "", {"a": 1})
    assert is_routed(channel, "", exchange="amq.headers", headers=headers)
    channel.queue_unbind("q", "amq.headers", "", {"b": 2, "a": 1})
    assert not is_routed(channel, "", exchange="amq.headers", headers=headers)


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


@pytest.mark.parametrize("exchange", ["", "amq.direct", "amq.topic"])
def test_cc_and_bcc_route_and_bcc_is_stripped(channel, exchange):
    for queue in ("to", "cc", "bcc", "other"):
        declare(channel, queue)
        if exchange:
            channel.queue_bind(queue, exchange, queue)
    headers = {"CC": ["cc", "to"], "BCC": ["bcc", "cc"], "kept": 1}
    publish(channel, "to", b"m", exchange=exchange, headers=headers)
    for queue in ("to", "cc", "bcc"):
        [message] = drain(channel, queue)
        assert message.method.routing_key == "to"
        assert message.properties.headers == {"CC": ["cc", "to"], "kept": 1}
    assert ready_count(channel, "other") == 0


@pytest.mark.parametrize("name", ["CC", "BCC"])
def test_cc_must_be_an_array(channel, name):
    with channel_error(406, f'{{unacceptable_type_in_header,"{name}",longstr}}'):
        publish(channel, "q", b"m", headers={name: "q"})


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


def test_a_copy_key_of_any_length_is_routed(channel):
    declare_bound(channel, "copies", "amq.topic", "copy.#")
    publish(channel, "other", "long", exchange="amq.topic", headers={"CC": ["copy." + "x" * 300]})
    assert bodies(drain(channel, "copies")) == [b"long"]


def test_a_random_exchange_gives_each_message_to_one_classic_queue(broker, channel):
    channel.exchange_declare("random", "x-local-random")
    for name in "ab":
        declare_bound(channel, name, "random", "")
    publish(channel, "any", *numbered(60), exchange="random")
    shares = [bodies(drain(channel, name)) for name in "ab"]
    assert all(shares)
    assert sorted(shares[0] + shares[1]) == sorted(numbered(60))

    declare(channel, "replicated", "quorum")
    for name, key, text in [("a", "key", "Non empty binding"), ("replicated", "", "not valid")]:
        with channel_error(406, text):
            broker.channel().queue_bind(name, "random", key)
