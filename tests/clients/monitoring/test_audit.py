"""The log says who changed a definition or destroyed messages, whichever way they came in."""

import re

import pytest

from support.api import path
from support.commands import leveret
from support.messages import get, numbered, publish
from support.queues import declare
from support.waiting import wait_for

pytestmark = [pytest.mark.confirms, pytest.mark.leveret_only]


def entries(broker):
    return re.findall(r"INFO (?:\S+: )?(.* by=.*)", broker.log)


def assert_logged(broker, *starts):
    logged = entries(broker)
    for start in starts:
        assert any(entry.startswith(start) for entry in logged), (start, logged)


def test_a_clients_changes_name_its_user(broker, api):
    api.add_user("ada")
    channel = api.connect_as("ada").channel()
    channel.confirm_delivery()
    channel.exchange_declare("shop")
    declare(channel, "orders")
    channel.queue_bind("orders", "shop", "key")
    channel.queue_unbind("orders", "shop", "key")
    publish(channel, "orders", *numbered(3))
    channel.queue_purge("orders")
    publish(channel, "orders", *numbered(2))
    get(channel, "orders")
    channel.queue_delete("orders")
    channel.exchange_delete("shop")
    who = 'by=user user="ada" vhost="/"'
    assert_logged(
        broker,
        f'exchange created {who} name="shop"',
        f'queue created {who} name="orders"',
        f'binding created {who} name="shop" detail="to queue orders, key: key',
        f'binding deleted {who} name="shop"',
        f'queue purged {who} name="orders" messages=3',
        f'queue deleted {who} name="orders" messages=2',
        f'exchange deleted {who} name="shop"',
    )


def test_what_changes_no_definition_is_not_logged(broker, channel):
    declare(channel, "orders")
    before = entries(broker)
    declare(channel, "orders")
    channel.queue_declare("private", exclusive=True)
    channel.queue_bind("private", "amq.fanout")
    channel.queue_delete("private")
    leveret(broker, "update", "orders", "max-length=1", "--dry-run")
    assert entries(broker) == before


def test_an_administrators_changes_name_them_and_no_secret(broker, api):
    odd = "a\nINFO forged \u202e"
    everything = {"configure": ".*", "write": ".*", "read": ".*"}
    api.do(
        "POST",
        "definitions",
        {
            "users": [{"name": odd, "password": "hunter2", "tags": "management"}],
            "vhosts": [{"name": "shop"}],
            "permissions": [{"user": odd, "vhost": "shop"} | everything],
            "global_parameters": [{"name": "key", "value": "hunter2"}],
            "policies": [
                {"vhost": "shop", "name": "p", "pattern": "", "definition": {"max-length": 5}}
            ],
            "queues": [{"vhost": "shop", "name": "q"}],
        },
    )
    api.do("DELETE", "policies/shop/p")
    api.do("DELETE", path("users", odd))
    api.do("DELETE", "vhosts/shop")
    who = 'by=user user="guest"'
    assert_logged(
        broker,
        rf'user created {who} name="a\nINFO forged \u{{202e}}" detail="password set; tags',
        f'vhost created {who} name="shop"',
        f'permission set {who} vhost="shop"',
        f'global parameter set {who} name="key"',
        f'policy set {who} vhost="shop" name="p"',
        f'queue created {who} vhost="shop" name="q"',
        f'policy cleared {who} vhost="shop" name="p"',
        f"user deleted {who}",
        f'vhost deleted {who} name="shop" messages=0',
    )
    assert "hunter2" not in broker.log


def test_commands_and_the_broker_itself_are_named(broker, channel, definitions_file):
    declare(channel, "orders")
    publish(channel, "orders", *numbered(3))
    leveret(broker, "update", "orders", "max-length=9")
    leveret(broker, "browse", "orders", "--filter", "body == 0", "--delete")
    leveret(broker, "apply", definitions_file({"vhosts": [{"name": "/"}]}), "--prune", "--force")
    declare(channel, "brief", expires=1)
    wait_for(lambda: any("by=broker" in entry for entry in entries(broker)))
    assert_logged(
        broker,
        'user created by=settings name="guest"',
        'queue updated by=operator vhost="/" name="orders"',
        'messages deleted by=operator vhost="/" name="orders" messages=1',
        'queue deleted by=operator vhost="/" name="orders" messages=2',
        'queue deleted by=broker vhost="/" name="brief" messages=0',
    )
