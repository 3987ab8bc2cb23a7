"""Validation and equivalence of queue, exchange, binding and consumer arguments.

A refusal closes only its channel, so each test goes through a table on one connection.
"""

import pytest

from support.errors import channel_error
from support.messages import Consumer, get, publish
from support.queues import declare, x_arguments
from support.waiting import HOUR_MS

pytestmark = pytest.mark.confirms


NOT_INTEGER = '"expected integer, got longstr"'
NEGATIVE = "{value_negative,-1}"
NOT_STRING = "{unacceptable_type,signedint}"

BAD_EVERYWHERE = [
    ("max-length-bytes", "1", NOT_INTEGER),
    ("max-length-bytes", -1, NEGATIVE),
    ("queue-leader-locator", "nearest", "invalid_queue_locator_arg"),
    ("queue-type", "ring", "\"unsupported queue type 'ring'\""),
    ("queue-type", 1, NOT_STRING),
]
BAD_ON_QUEUES = [
    ("message-ttl", "1", NOT_INTEGER),
    ("message-ttl", -1, NEGATIVE),
    ("message-ttl", 2**62, f"{{value_too_large,{2**62}}}"),
    ("expires", "1", NOT_INTEGER),
    ("expires", 0, "{value_zero,0}"),
    ("max-length", "1", NOT_INTEGER),
    ("max-length", -1, NEGATIVE),
    ("overflow", "spill", "invalid_overflow"),
    ("overflow", 1, NOT_STRING),
    ("dead-letter-routing-key", "key", "routing_key_but_no_dlx_defined"),
    ("single-active-consumer", "true", "{unacceptable_type,longstr}"),
]
BAD_VALUES = {
    "classic": [
        *BAD_ON_QUEUES,
        ("max-priority", -1, NEGATIVE),
        ("max-priority", 256, "{max_value_exceeded,256}"),
        ("queue-mode", "eager", "\"unsupported queue mode 'eager'\""),
    ],
    "quorum": [
        *BAD_ON_QUEUES,
        ("dead-letter-strategy", "twice", "invalid_dlx_strategy"),
        ("quorum-initial-group-size", 0, "{value_zero,0}"),
    ],
    "stream": [
        ("max-age", "10", "invalid_max_age"),
        ("max-age", "1d", "invalid_max_age"),
        ("max-age", 1, NOT_STRING),
        ("stream-max-segment-size-bytes", -1, NEGATIVE),
    ],
}

# For each argument that a redeclare must repeat: its value, and another.
COMPARED_ON_QUEUES = {
    "message_ttl": (HOUR_MS, 1),
    "expires": (HOUR_MS, 2 * HOUR_MS),
    "max_length": (1, 2),
    "max_length_bytes": (1, 2),
    "overflow": ("drop-head", "reject-publish"),
    "dead_letter_exchange": ("", "x"),
    "single_active_consumer": (True, False),
}
COMPARED = {
    "classic": COMPARED_ON_QUEUES | {"max_priority": (1, 2)},
    "quorum": COMPARED_ON_QUEUES | {"delivery_limit": (1, 2)},
    "stream": {"max_length_bytes": (10**6, 10**7), "max_age": ("1h", "2h")},
}


@pytest.fixture
def fresh(broker):
    """Opens channels on one connection."""
    return broker.connect().channel


@pytest.mark.parametrize("queue_type", BAD_VALUES)
def test_bad_queue_argument_is_named_and_creates_nothing(broker, fresh, queue_type):
    for name, value, reason in BAD_EVERYWHERE + BAD_VALUES[queue_type]:
        arguments = {"x-queue-type": queue_type, f"x-{name}": value}
        text = f"invalid arg 'x-{name}' for queue 'q' in vhost '{broker.vhost}': {reason}"
        with channel_error(406, text):
            fresh().queue_declare("q", durable=True, arguments=arguments)
    with channel_error(404):
        fresh().queue_declare("q", passive=True)


@pytest.mark.parametrize(
    ("queue_type", "arguments"),
    [
        ("classic", {"max_age": "1h"}),
        ("quorum", {"max_priority": 5}),
        ("stream", {"message_ttl": 1}),
        ("stream", {"dead_letter_exchange": "x"}),
    ],
)
def test_argument_of_another_queue_type_is_refused(channel, queue_type, arguments):
    [name] = x_arguments(**arguments)
    with channel_error(406, f"invalid arg '{name}' for queue 'q'"):
        declare(channel, "q", queue_type, **arguments)


def test_exchange_names_must_be_strings(fresh):
    with channel_error(406, "invalid type 'signedint' for arg 'x-dead-letter-exchange'"):
        declare(fresh(), "q", dead_letter_exchange=1)
    with channel_error(406, "invalid type 'signedint' for arg 'alternate-exchange'"):
        fresh().exchange_declare("x", arguments={"alternate-exchange": 1})


# RabbitMQ accepts these unchecked, or answers 541.
@pytest.mark.leveret_only
def test_arguments_that_rabbitmq_does_not_check_are_named_too(fresh):
    with channel_error(406, "x-max-age"):
        declare(fresh(), "q", "stream", max_age="old")
    with channel_error(406, "x-delivery-limit"):
        declare(fresh(), "q", "quorum", delivery_limit="few")
    with channel_error(406, "x-consumer-timeout"):
        declare(fresh(), "q", consumer_timeout="short")
    with channel_error(406, "hash-header"):
        fresh().exchange_declare("x", "x-consistent-hash", arguments={"hash-header": 1})
    channel = fresh()
    declare(channel, "s", "stream")
    channel.basic_qos(prefetch_count=1)
    with channel_error(406, "x-stream-offset"):
        Consumer(channel, "s", arguments={"x-stream-offset": "middle"})


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("queue_type", COMPARED)
def test_redeclare_must_repeat_known_arguments(broker, channel, queue_type, killed):
    arguments = {name: value for name, (value, _) in COMPARED[queue_type].items()}
    declare(channel, "q", queue_type, **arguments)
    if killed:
        broker.restart(kill=True)
    connection = broker.connect()
    for name, (_, other) in COMPARED[queue_type].items():
        without = {key: value for key, value in arguments.items() if key != name}
        for changed in (without, arguments | {name: other}):
            with channel_error(406, f"inequivalent arg 'x-{name.replace('_', '-')}'"):
                declare(connection.channel(), "q", queue_type, **changed)
    declare(connection.channel(), "q", queue_type, **arguments)


def test_no_queue_type_equals_classic(channel):
    channel.queue_declare("q", durable=True)
    declare(channel, "q", "classic")
    with channel_error(406, "received 'quorum' but current is 'classic'"):
        declare(channel, "q", "quorum")


@pytest.mark.parametrize(
    ("queue_type", "arguments"),
    [
        ("classic", {"queue_mode": "lazy", "queue_version": 2}),
        ("classic", {"queue_master_locator": "client-local"}),
        ("quorum", {"max_in_memory_length": 0, "max_in_memory_bytes": 0}),
        ("quorum", {"quorum_initial_group_size": 3, "queue_leader_locator": "balanced"}),
    ],
)
def test_legacy_and_unknown_arguments_are_ignored(channel, queue_type, arguments):
    declare(channel, "q", queue_type, ha_policy="all", unknown=[1, {"a": None}], **arguments)
    declare(channel, "q", queue_type, unknown="different", **arguments)
    publish(channel, "q", b"m")
    assert get(channel, "q").body == b"m"


def test_redeclared_exchange_compares_only_its_alternate(channel):
    channel.exchange_declare("x", arguments={"alternate-exchange": "a", "unknown": 1})
    channel.exchange_declare("x", arguments={"alternate-exchange": "a"})
    with channel_error(406, "inequivalent arg 'alternate-exchange'"):
        channel.exchange_declare("x", arguments={"alternate-exchange": "b"})


def test_bad_hash_source_is_refused(fresh):
    for arguments, text in [
        ({"hash-property": "priority"}, "Unsupported property: priority"),
        ({"hash-property": "message_id", "hash-header": "h"}, "mutually exclusive"),
    ]:
        with channel_error(406, text):
            fresh().exchange_declare("x", "x-consistent-hash", arguments=arguments)


def test_bad_binding_is_refused(channel, fresh):
    declare(channel, "q")
    channel.exchange_declare("ring", "x-consistent-hash")
    for exchange, key, arguments, text in [
        ("amq.headers", "", {"x-match": "most"}, "Invalid x-match field value"),
        ("amq.headers", "", {"x-match": 1}, "Invalid x-match field type"),
        ("ring", "heavy", None, "The binding key must be an integer"),
        ("ring", "0", None, "The binding key must be greater than 0"),
    ]:
        with channel_error(406, text):
            fresh().queue_bind("q", exchange, key, arguments)


def test_bad_consumer_argument_is_named(channel, fresh, queue_type):
    declare(channel, "q", queue_type)
    for name, value in [("x-priority", "high"), ("x-stream-offset", "first")]:
        with channel_error(406, f"invalid arg '{name}'"):
            Consumer(fresh(), "q", arguments={name: value})


def test_redeclare_with_a_wrong_value_shows_both_values(fresh):
    declare(fresh(), "q", dead_letter_exchange="x")
    with channel_error(406, "received '1' but current is 'x'"):
        declare(fresh(), "q", dead_letter_exchange=1)
    with channel_error(406, "received 'ring' but current is 'classic'"):
        declare(fresh(), "q", "ring", dead_letter_exchange="x")


@pytest.mark.parametrize("durable", [False, True])
def test_exclusive_queue_ignores_its_durable_flag(channel, durable):
    channel.queue_declare("q", exclusive=True, durable=durable)
    publish(channel, "q", b"m")
    redeclared = channel.queue_declare("q", exclusive=True, durable=not durable)
    assert redeclared.method.message_count == 1
