"""The headers exchange."""

import pytest

from support.messages import bodies, drain, is_routed, publish
from support.queues import declare_bound

pytestmark = pytest.mark.confirms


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
