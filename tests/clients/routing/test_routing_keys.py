"""Which queues a message reaches."""

import itertools

import pytest

from support.errors import channel_error
from support.messages import bodies, drain, get

pytestmark = pytest.mark.confirms


def bound_queue(channel, exchange, *keys):
    queue = channel.queue_declare("", exclusive=True).method.queue
    for key in keys:
        channel.queue_bind(queue, exchange, key)
    return queue


def publish_keys(channel, exchange, keys):
    for key in keys:
        channel.basic_publish(exchange, key, b"")


def received_keys(channel, queue):
    return [message.method.routing_key for message in drain(channel, queue)]


def matches(pattern, key):
    """The topic rules, on lists of words, in their simplest form."""
    if not pattern:
        return not key
    if pattern[0] == "#":
        return any(matches(pattern[1:], key[skip:]) for skip in range(len(key) + 1))
    return bool(key) and pattern[0] in ("*", key[0]) and matches(pattern[1:], key[1:])


def test_default_exchange_routes_by_queue_name(channel, queue):
    publish_keys(channel, "", ["elsewhere", queue])
    [message] = drain(channel, queue)
    assert (message.method.exchange, message.method.routing_key) == ("", queue)


def test_direct_needs_the_exact_key(channel):
    errors = bound_queue(channel, "amq.direct", "error", "#")
    everything = bound_queue(channel, "amq.direct", "error", "info")
    publish_keys(channel, "amq.direct", ["info", "error", "Error", "error.disk"])
    assert received_keys(channel, errors) == ["error"]
    assert received_keys(channel, everything) == ["info", "error"]


def test_fanout_ignores_keys_and_gives_each_queue_one_copy(channel):
    queues = [bound_queue(channel, "amq.fanout", "a", "b") for _ in range(3)]
    publish_keys(channel, "amq.fanout", ["other"])
    assert [received_keys(channel, queue) for queue in queues] == [["other"]] * 3


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("order.#", ["order", "order.", "order.a.b"], ["orders", "a.order"]),
        ("order.*", ["order.a", "order."], ["order", "order.a.b"]),
        ("order.#.success", ["order.success", "order.a.b.success"], ["order.success.a"]),
        ("#.success", ["success", "a.b.success"], ["success.a", "unsuccess"]),
        ("a.*.b", ["a..b", "a.x.b"], ["a.b", "a.x.y.b"]),
        ("#", ["", ".", "a", "a.b"], []),
        ("*", ["a", "*", "#"], ["", ".", "a.b"]),
        ("", [""], ["a", "."]),
        ("a*.#b", ["a*.#b"], ["ab.b", "a.b"]),
        ("prix.é.*", ["prix.é.ü"], ["prix.e.u"]),
    ],
)
def test_topic_rules(channel, pattern, matching, others):
    queue = bound_queue(channel, "amq.topic", pattern)
    publish_keys(channel, "amq.topic", others + matching)
    assert received_keys(channel, queue) == matching


def test_topic_agrees_with_a_naive_matcher(channel):
    def sequences(words):
        return [each for length in (1, 2, 3) for each in itertools.product(words, repeat=length)]

    keys = sequences("ab")
    queues = {
        words: bound_queue(channel, "amq.topic", ".".join(words)) for words in sequences("a*#")
    }
    publish_keys(channel, "amq.topic", map(".".join, keys))
    for pattern, queue in queues.items():
        expected = [".".join(key) for key in keys if matches(pattern, key)]
        assert received_keys(channel, queue) == expected, pattern


def test_queue_gets_one_copy_however_many_bindings_match(channel):
    queue = bound_queue(channel, "amq.topic", "#", "a.*", "*.b", "a.b", "#.#")
    publish_keys(channel, "amq.topic", ["a.b"])
    assert received_keys(channel, queue) == ["a.b"]


@pytest.mark.parametrize("exchange", ["amq.direct", "amq.topic"])
def test_keys_go_up_to_255_bytes(channel, exchange):
    key = "k." * 127 + "k"
    queue = bound_queue(channel, exchange, key)
    publish_keys(channel, exchange, [key[:-1] + "x", key])
    assert received_keys(channel, queue) == [key]


@pytest.mark.leveret_only
def test_many_hashes_do_not_make_matching_slow(channel):
    queue = bound_queue(channel, "amq.topic", "#." * 30 + "x", "#.a." * 30 + "x")
    publish_keys(channel, "amq.topic", ["a." * 100 + "y", "a." * 100 + "x"])
    assert received_keys(channel, queue) == ["a." * 100 + "x"]


@pytest.mark.parametrize("exchange", ["amq.direct", "amq.fanout", "amq.topic"])
def test_binding_changes_apply_to_the_next_publish(broker, channel, queue, exchange):
    operator = broker.channel()
    channel.basic_publish(exchange, "k", b"before")
    operator.queue_bind(queue, exchange, "k")
    operator.queue_bind(queue, exchange, "k")
    channel.basic_publish(exchange, "k", b"bound")
    operator.queue_unbind(queue, exchange, "k")
    channel.basic_publish(exchange, "k", b"after")
    operator.queue_unbind(queue, exchange, "k")
    assert bodies(drain(channel, queue)) == [b"bound"]


def test_unbind_leaves_patterns_that_share_its_words(channel):
    queue = bound_queue(channel, "amq.topic", "a", "a.*", "a.*.c")
    channel.queue_unbind(queue, "amq.topic", "a.*")
    publish_keys(channel, "amq.topic", ["a", "a.b", "a.b.c"])
    assert received_keys(channel, queue) == ["a", "a.b.c"]


def test_arguments_in_any_order_are_part_of_a_binding(channel, queue):
    channel.queue_bind(queue, "amq.direct", "k", {"a": 1, "b": 2})
    channel.queue_unbind(queue, "amq.direct", "k")
    channel.basic_publish("amq.direct", "k", b"bound")
    channel.queue_unbind(queue, "amq.direct", "k", {"b": 2, "a": 1})
    channel.basic_publish("amq.direct", "k", b"unbound")
    assert bodies(drain(channel, queue)) == [b"bound"]


def test_queue_declared_again_has_no_old_bindings(channel, queue):
    channel.queue_bind(queue, "amq.topic", "#")
    publish_keys(channel, "amq.topic", ["k"])
    publish_keys(channel, "", [queue])
    channel.queue_delete(queue)
    channel.queue_declare(queue)
    publish_keys(channel, "amq.topic", ["k"])
    publish_keys(channel, "", [queue])
    assert received_keys(channel, queue) == [queue]


def test_bind_needs_both_ends(broker, queue):
    with channel_error(404, "no exchange 'missing'"):
        broker.channel().queue_bind(queue, "missing", "k")
    with channel_error(404, "no queue 'missing'"):
        broker.channel().queue_bind("missing", "amq.direct", "k")


def test_empty_name_and_key_mean_the_last_declared_queue(channel, queue):
    channel.queue_bind("", "amq.direct", "")
    channel.basic_publish("amq.direct", queue, b"routed")
    assert get(channel, "").body == b"routed"
