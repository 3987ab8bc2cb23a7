"""`leveret update`: a queue's arguments change, and its messages stay."""

import pytest

from support.commands import as_json, leveret, rows
from support.errors import channel_error
from support.messages import bodies, drain, is_accepted, numbered, publish, reject_next, take
from support.queues import declare

pytestmark = [pytest.mark.confirms, pytest.mark.leveret_only]


def test_an_update_takes_effect_keeps_the_messages_and_survives_a_kill(broker, channel):
    declare(channel, "orders", max_length=100)
    declare(channel, "7")
    publish(channel, "orders", *numbered(3))
    dead_lettering = ("dead-letter-exchange=", "x-dead-letter-routing-key=7")
    shown = leveret(
        broker, "update", "orders", "max-length=3", "overflow=reject-publish", *dead_lettering
    )
    assert "x-max-length 100 -> 3" in rows(shown)
    assert not is_accepted(channel, "orders", "too many")

    broker.restart(kill=True)
    channel = broker.channel(confirm=True)
    assert not is_accepted(channel, "orders", "too many")
    removed = as_json(broker, "update", "orders", "--remove", "max-length")
    assert removed == {"x-max-length": {"from": 3, "to": None}}
    assert is_accepted(channel, "orders", "3")
    reject_next(channel, "orders")
    assert bodies(take(channel, "7", 1) + drain(channel, "orders")) == numbered(4)


def test_a_new_ttl_counts_for_the_messages_that_are_there(broker, channel):
    declare(channel, "dead")
    declare(channel, "orders", dead_letter_exchange="", dead_letter_routing_key="dead")
    publish(channel, "orders", "old")
    leveret(broker, "update", "orders", "message-ttl=1", "--force")
    assert bodies(take(channel, "dead", 1)) == [b"old"]


def test_the_arguments_that_a_queue_has_had_redeclare_and_no_others(broker, channel):
    declare(channel, "orders", max_length=1)
    leveret(broker, "update", "orders", "max-length=2")
    leveret(broker, "update", "orders", "max-length=3")
    for is_restarted in (False, True):
        if is_restarted:
            broker.restart(kill=True)
        channel = broker.channel(confirm=True)
        declare(channel, "orders", max_length=3)
        declare(channel, "orders", max_length=2)
        declare(channel, "orders", max_length=1)
        publish(channel, "orders", *numbered(4))
        assert len(drain(channel, "orders")) == 3
        for other in ({"max_length": 4}, {}):
            with channel_error(406, "inequivalent arg 'x-max-length'"):
                declare(broker.channel(), "orders", **other)


def test_a_bad_update_is_refused_whole(broker, channel, api):
    declare(channel, "orders")
    for change, cause in [
        ("message-ttl=soon", "expected integer"),
        ("max-priority=5", "cannot be changed"),
        ("queue-type=quorum", "cannot be changed"),
        ("mesage-ttl=5", "not an argument that Leveret acts on"),
        ("dead-letter-routing-key=k", "routing_key_but_no_dlx_defined"),
        ("x-max-length=6", "given twice"),
    ]:
        assert cause in leveret(broker, "update", "orders", "max-length=5", change, status=1)
    assert "no queue 'absent'" in leveret(broker, "update", "absent", "max-length=5", status=1)
    assert api.get("queues/%2F/orders")["arguments"] == {"x-queue-type": "classic"}


def test_it_takes_the_rights_that_declaring_would(channel, api):
    declare(channel, "orders")

    def status(user, arguments):
        return user.request("PATCH", "leveret/queues/%2F/orders", {"arguments": arguments}).status

    assert status(api.add_user("user", configure="^$"), {"x-max-length": 1}) == 401
    owner = api.add_user("owner", write="^$")
    assert status(owner, {"x-dead-letter-exchange": "amq.direct"}) == 401
    assert status(owner, {"x-max-length": 1}) == 204
