"""Which policy governs a queue, and what it does to the messages. RabbitMQ does the same."""

import pytest

from support.api import Api
from support.messages import (
    Consumer,
    bodies,
    drain,
    is_accepted,
    let_timers_run,
    numbered,
    publish,
    reject_next,
    take,
)
from support.queues import declare
from support.waiting import HOUR_MS, wait_for

pytestmark = pytest.mark.confirms


TO_DEAD = {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
VALUES = TO_DEAD | {
    "consumer-timeout": 0,
    "dead-letter-strategy": "at-least-once",
    "delivery-limit": 3,
    "expires": 2**40,
    "initial-cluster-size": 0,
    "max-age": "1D",
    "max-in-memory-bytes": 1,
    "max-in-memory-length": 1,
    "max-length": 1,
    "max-length-bytes": 1,
    "message-ttl": 2**40,
    "overflow": "drop-head",
    "queue-leader-locator": "balanced",
    "queue-master-locator": "client-local",
    "queue-mode": "lazy",
    "queue-version": 2,
    "stream-filter-size-bytes": 32,
    "stream-max-segment-size-bytes": 1000,
    "target-group-size": 3,
}
OF_STREAMS = {"max-age", "stream-max-segment-size-bytes", "initial-cluster-size"}
OF_QUORUM_QUEUES = {"delivery-limit", "dead-letter-strategy", "target-group-size"}
OF_QUORUM_QUEUES |= {"max-in-memory-length", "max-in-memory-bytes"}
OF_CLASSIC_QUEUES = {"queue-mode", "queue-master-locator"}
OF_BOTH = {"expires", "message-ttl", "max-length", "overflow", *TO_DEAD}
PASSED_OVER = {
    "classic": OF_STREAMS | OF_QUORUM_QUEUES,
    "quorum": OF_STREAMS | OF_CLASSIC_QUEUES,
    "stream": OF_QUORUM_QUEUES | OF_CLASSIC_QUEUES | OF_BOTH,
}


def set_policy(api, name, definition, priority=0, applies_to="queues", kind="policies"):
    rule = {"pattern": "^orders", "apply-to": applies_to, "priority": priority}
    api.put(f"{kind}/%2F/{name}", rule | {"definition": definition})


def settings(api):
    return {row["name"]: row["value"] for row in api.get("queues/%2F/orders")["effective_settings"]}


@pytest.mark.parametrize("queue_type", PASSED_OVER)
def test_a_policy_with_a_key_that_the_type_lacks_is_passed_over(api, channel, queue_type):
    declare(channel, "orders", queue_type)
    set_policy(api, "fallback", {"max-length-bytes": 100})
    passed_over = set()
    for key, value in VALUES.items():
        set_policy(api, "first", {key: value}, priority=5)
        if api.get("queues/%2F/orders")["policy"] == "fallback":
            passed_over.add(key)
    assert passed_over == PASSED_OVER[queue_type]


@pytest.mark.parametrize("kind", ["policies", "operator-policies"])
@pytest.mark.parametrize(
    ("applies_to", "left"), [("queues", [b"0"]), ("all", [b"0"]), ("classic_queues", [])]
)
def test_a_delivery_limit_reaches_a_classic_queue_only_by_name(
    api, channel, kind, applies_to, left
):
    set_policy(api, "limit", {"delivery-limit": 3}, applies_to=applies_to, kind=kind)
    declare(channel, "orders")
    publish(channel, "orders", "0")
    for _ in range(4):
        reject_next(channel, "orders", requeue=True)
    assert bodies(drain(channel, "orders")) == left


def test_a_streams_policy_does_not_hide_a_queues_dead_lettering(api, channel):
    set_policy(api, "dead-letters", TO_DEAD)
    set_policy(api, "retention", {"max-age": "7D"}, priority=5)
    declare(channel, "dead")
    declare(channel, "orders")
    publish(channel, "orders", "0")
    reject_next(channel, "orders")
    assert bodies(take(channel, "dead", 1)) == [b"0"]


@pytest.mark.parametrize(
    ("arguments", "definition", "applies_to"),
    [
        ({}, {"message-ttl": 1, "max-length-bytes": 100_000}, "queues"),
        ({}, {"message-ttl": 1, "max-length-bytes": 100_000}, "streams"),
        ({"max_age": "1s"}, {"max-age": "30D"}, "queues"),
        ({"max_length_bytes": 100_000}, {"max-length-bytes": 2**30}, "queues"),
    ],
)
def test_a_stream_keeps_what_rabbitmq_keeps(api, channel, arguments, definition, applies_to):
    set_policy(api, "p", definition, applies_to=applies_to)
    declare(channel, "orders", "stream", stream_max_segment_size_bytes=1, **arguments)
    # This one is trimmed, which shows when the other would have been.
    declare(channel, "control", "stream", stream_max_segment_size_bytes=1, max_age="1s")
    messages = numbered(100, size=10_000)
    for name in ("orders", "control"):
        publish(channel, name, *messages)
    api.broker.restart()
    restarted = Api(api.broker)
    wait_for(lambda: restarted.get("queues/%2F/control")["messages"] < 100)
    channel = api.broker.channel()
    channel.basic_qos(prefetch_count=100)
    reader = Consumer(channel, "orders", arguments={"x-stream-offset": "first"})
    assert bodies(reader.wait(100)) == messages


@pytest.mark.parametrize("kind", ["policies", "operator-policies"])
@pytest.mark.parametrize(("queue_type", "oldest"), [("quorum", b"0"), ("classic", b"4")])
def test_the_policys_overflow_wins_on_a_quorum_queue_alone(api, channel, kind, queue_type, oldest):
    set_policy(api, "p", {"overflow": "reject-publish"}, kind=kind)
    declare(channel, "orders", queue_type, overflow="drop-head", max_length=1)
    accepted = [is_accepted(channel, "orders", body) for body in numbered(5)]
    assert all(accepted) == (queue_type == "classic")
    assert drain(channel, "orders")[0].body == oldest


def test_an_operator_policy_is_merged_with_the_policy_before_the_argument(api, channel):
    regular = {
        "max-length": 5,
        "delivery-limit": -1,
        "overflow": "drop-head",
        "target-group-size": 5,
    }
    operators = {
        "max-length": 9,
        "delivery-limit": 7,
        "overflow": "reject-publish",
        "target-group-size": 3,
    }
    set_policy(api, "p", regular | {"alternate-exchange": "x"})
    set_policy(api, "o", operators, kind="operator-policies")
    declare(channel, "orders", "quorum", max_length=3, delivery_limit=8)
    assert api.get("queues/%2F/orders")["effective_policy_definition"] == {
        "alternate-exchange": "x",
        "delivery-limit": 7,
        "max-length": 5,
        "overflow": "reject-publish",
        "target-group-size": 5,
    }
    assert (settings(api)["x-max-length"], settings(api)["x-delivery-limit"]) == (3, 7)


def test_a_priority_is_any_number(api, channel):
    declare(channel, "orders")
    for name, priority in [("a", 1.5), ("b", 1.0), ("c", -0.5)]:
        set_policy(api, name, {"max-length": 1}, priority)
    api.broker.restart(kill=True)
    restarted = Api(api.broker)
    assert restarted.get("queues/%2F/orders")["policy"] == "a"
    assert {row["name"]: row["priority"] for row in restarted.get("policies")} == {
        "a": 1.5,
        "b": 1,
        "c": -0.5,
    }


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
@pytest.mark.parametrize("kind", ["policies", "operator-policies"])
def test_a_new_ttl_spares_the_messages_that_are_there(api, channel, queue_type, kind):
    declare(channel, "orders", queue_type)
    publish(channel, "orders", "without")
    set_policy(api, "p", {"message-ttl": HOUR_MS}, kind=kind)
    let_timers_run(channel, 2)
    publish(channel, "orders", "an hour")
    set_policy(api, "p", {"message-ttl": 1}, kind=kind)
    let_timers_run(channel, 2)
    publish(channel, "orders", "brief")
    api.broker.restart(kill=True)
    assert bodies(drain(api.broker.channel(), "orders")) == [b"without", b"an hour"]


def test_an_operator_policy_of_a_file_needs_apply_to_to_reach_a_queue(api, channel):
    rule = {"pattern": "", "priority": 0, "definition": {"max-length": 0}}
    parameter = {"vhost": "/", "component": "operator_policy", "name": "p", "value": rule}
    api.do("POST", "definitions", {"parameters": [parameter]})
    declare(channel, "orders")
    publish(channel, "orders", "kept")
    assert bodies(drain(channel, "orders")) == [b"kept"]


def test_a_message_that_expires_as_it_arrives_pushes_out_no_other(api, channel):
    declare(channel, "orders", max_length=1)
    publish(channel, "orders", "spared")
    set_policy(api, "p", {"message-ttl": 0})
    publish(channel, "orders", "brief")
    assert bodies(drain(channel, "orders")) == [b"spared"]
