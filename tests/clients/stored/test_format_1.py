"""What version 0.1.0 stored is all there, and still does its work."""

import json

import pika
import pytest

from support.api import Api, path
from support.commands import refusal
from support.errors import channel_error
from support.messages import Consumer, bodies, drain, get, numbered

from . import overtaken
from .archive import unpack
from .format_1 import (
    ARCHIVE,
    SETTINGS,
    VHOSTS,
    contents,
    publish,
    publish_by_customer,
    users,
)


@pytest.fixture(params=["first start", "second start"])
def api(make_broker, request):
    """The second start shows that the first lost nothing when it wrote its own checkpoint."""
    broker = unpack(ARCHIVE, make_broker(SETTINGS)).start()
    if request.param == "second start":
        broker.restart()
    return Api(broker, "root")


def channel_of(api, user, vhost):
    channel = api.connect_as(user, virtual_host=vhost).channel()
    channel.confirm_delivery()
    return channel


def in_order(items):
    return sorted(items, key=lambda item: json.dumps(item, sort_keys=True))


def test_every_definition_is_exported_as_it_was_given(api):
    export = api.get("definitions")
    for vhost in VHOSTS:
        for name, given in contents(vhost).items():
            found = [item for item in export[name] if item["vhost"] == vhost]
            if name == "queues":
                given[-1]["arguments"]["x-max-length"] = 200
                found = [{key: item[key] for key in given[0]} for item in found]
            assert in_order(found) == in_order(given), name

        shown = api.get(path("vhosts", vhost))
        assert (shown["description"], shown["tags"]) == ("Réservé", ["a", "b"])
        assert (shown["default_queue_type"], shown["tracing"]) == ("quorum", True)
        assert {"name": vhost, "value": {"list": [1, "two"]}} in export["global_parameters"]
        for given in users(vhost):
            given.pop("password", None)
            assert given.items() <= api.get(path("users", given["name"])).items()


def test_users_log_in_with_the_rights_that_they_had(api):
    assert Api(api.broker, "guest").request("GET", "whoami").json["reason"] == "Not management user"
    for vhost in VHOSTS:
        with pytest.raises(pika.exceptions.ProbableAuthenticationError):
            channel_of(api, f"{vhost}-none", vhost)
        channel = channel_of(api, f"{vhost}-argon2", vhost)
        assert get(channel, "updated").body == b"stays"
        with channel_error(403):
            channel.basic_get("dead")

        channel = channel_of(api, f"{vhost}-sha256", vhost)
        publish(channel, "amq.topic", f"{vhost}-sha256.own", "{}")
        with channel_error(403, "topic"):
            publish(channel, "amq.topic", "other.own", "{}")
        with channel_error(403):
            channel_of(api, f"{vhost}-sha512", vhost).basic_get("dead")


def test_policies_and_bindings_still_act(api):
    for vhost in VHOSTS:
        channel = channel_of(api, "root", vhost)
        for amount in (20, 5000):
            publish(channel, "amq.topic", "order", json.dumps({"amount": amount}))
        assert bodies(drain(channel, "filtered")) == [b'{"amount": 5000}']
        for name in ("by-argument", "by-policy"):
            publish(channel, name, "unbound", name)
        assert bodies(drain(channel, "spared")) == [b"by-argument", b"by-policy"]
        for customer in "ab":
            publish(channel, "amq.fanout", "", customer, headers={"customer": customer})
        assert bodies(drain(channel, "grouped")) == [b"a"]
        for body in "123":
            publish(channel, "", "limited", body)
        assert bodies(drain(channel, "limited")) == [b"2", b"3"]

        # Each customer's new message joins its old one.
        publish_by_customer(channel)
        for name in ("hashed-1", "hashed-2"):
            customers = bodies(drain(channel, name))
            assert customers
            assert customers == 2 * sorted(set(customers))

        for limit in (100, 200):
            arguments = {"x-queue-type": "classic", "x-max-length": limit}
            channel.queue_declare("updated", durable=True, arguments=arguments)


def test_messages_keep_their_state(api):
    for vhost in VHOSTS:
        channel = channel_of(api, "root", vhost)
        publish(channel, "", "deduplicated", "twice", message_id="p-17")
        assert bodies(drain(channel, "deduplicated")) == [b"once"]

        (letter,) = drain(channel, "dead")
        assert letter.properties.headers["x-death"][0]["queue"] == "rejected"
        assert drain(channel, "retried") == []
        assert api.get(path("queues", vhost, "retried"))["messages_delayed"] == 1
        assert api.get(path("exchanges", vhost, "later"))["messages_delayed"] == 1

        channel.exchange_declare("missing", "fanout", durable=True)
        channel.queue_bind("dead", "missing")
        assert get(channel, "dead").body == b"keeping"

        channel.basic_qos(prefetch_count=1)
        reader = Consumer(channel, "log", arguments={"x-stream-offset": "first"})
        assert bodies(reader.wait(1)) == [b"expiring"]


def test_a_pattern_that_is_no_longer_valid_is_reported(api):
    assert "a stored definition is kept" in api.broker.log


def test_a_policy_that_takes_over_expires_no_backlog(make_broker):
    broker = unpack(overtaken.BY_TTL, make_broker()).start()
    assert 'queue="orders" policy_before=Some("high") policy=Some("low")' in broker.log
    broker.restart(kill=True)
    assert Api(broker).get("queues/%2F/orders")["policy"] == "low"
    assert bodies(drain(broker.channel(), "orders")) == numbered(20)


def test_a_policy_that_would_cut_a_backlog_stops_each_start(make_broker):
    broker = unpack(overtaken.BY_LENGTH, make_broker())
    for _ in range(2):
        reason = refusal(broker.directory)
        assert "under 'low' the queue 'orders' in vhost '/' could lose some of its 20" in reason
