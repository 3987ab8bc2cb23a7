"""An entry of a definitions file means the same to `apply` as to an import."""

import re

import pytest

from support.api import Api
from support.queues import queue_definition
from support.waiting import wait_for

pytestmark = pytest.mark.leveret_only

APPLY = "leveret/apply"
both_ways = pytest.mark.parametrize("route", ["definitions", APPLY])


def settings_of(api, vhost):
    shown = api.get(f"vhosts/{vhost}")
    return shown["description"], shown["tags"], shown["default_queue_type"]


@both_ways
def test_a_vhosts_entry_resets_what_it_leaves_out(api, route):
    api.put("vhosts/shop", {"description": "old", "tags": "a", "default_queue_type": "quorum"})
    api.put("vhost-limits/shop/max-queues", {"value": 5})
    api.do("POST", route, {"vhosts": [{"name": "shop"}]})
    assert settings_of(api, "shop") == ("", [], "classic")
    assert api.get("vhost-limits/shop")[0]["value"] == {"max-queues": 5}


@both_ways
def test_a_vhosts_metadata_wins(api, route):
    outer = {"description": "outer", "tags": ["outer"], "default_queue_type": "classic"}
    metadata = {"description": "inner", "default_queue_type": "quorum"}
    file = {
        "vhosts": [outer | {"name": "shop", "metadata": metadata}],
        "queues": [queue_definition("orders", "shop")],
    }
    api.do("POST", route, file)
    assert settings_of(api, "shop") == ("inner", ["outer"], "quorum")
    assert api.get("queues/shop/orders")["type"] == "quorum"
    assert api.do("POST", f"{APPLY}?dry_run=true", file).json["changes"] == []


def test_apply_refuses_a_default_queue_type_that_an_import_would_pass_over(api):
    file = {"vhosts": [{"name": "shop", "default_queue_type": "quorum"}]}
    response = api.request("POST", APPLY, file)
    assert response.status == 400
    assert "vhosts[0]: `default_queue_type` only describes a vhost" in response.json["reason"]
    assert api.request("GET", "vhosts/shop").status == 404


@both_ways
def test_whoever_creates_a_vhost_gets_permissions_only_in_that_one(api, route):
    api.put("vhosts/old")
    api.do("DELETE", "permissions/old/guest")
    api.do("POST", route, {"vhosts": [{"name": "new"}, {"name": "old", "description": "changed"}]})
    assert api.get("permissions/new/guest")["configure"] == ".*"
    assert api.request("GET", "permissions/old/guest").status == 404


@both_ways
def test_built_in_exchanges_are_passed_over(api, route):
    names = ["", "amq.direct", "shop"]
    exchanges = [{"vhost": "/", "name": name, "type": "topic"} for name in names]
    api.do("POST", route, {"exchanges": exchanges})
    assert [exchange["name"] for exchange in api.get("definitions")["exchanges"]] == ["shop"]
    assert api.get("exchanges/%2F/amq.direct")["type"] == "direct"


@both_ways
def test_things_are_created_in_the_order_of_the_file(broker, api, route):
    names = ["c", "a", "b"]
    api.do("POST", route, {"queues": [queue_definition(name) for name in names]})

    def created():
        return re.findall(r'queue created .*? name="(\w)"', broker.log)

    wait_for(lambda: len(created()) == len(names))
    assert created() == names


@both_ways
def test_a_malformed_list_is_refused(api, route):
    file = {"users": [{"name": "app", "tags": 5}], "queues": [queue_definition("orders")]}
    response = api.request("POST", route, file)
    assert (response.status, "invalid JSON" in response.json["reason"]) == (400, True)
    assert api.get("queues") == []


@both_ways
def test_a_binding_in_a_missing_vhost_is_refused_even_if_it_is_a_queues_own(api, route):
    own = {"source": "", "destination": "q", "destination_type": "queue", "routing_key": "q"}
    api.do("POST", route, {"bindings": [own | {"vhost": "/"}]})
    response = api.request("POST", route, {"bindings": [own | {"vhost": "absent"}]})
    assert "bindings[0]: no vhost 'absent'" in response.json["reason"]


def test_only_an_import_passes_over_a_binding_that_cannot_exist(api):
    ends = {"source": "", "destination": "orders", "destination_type": "queue"}
    file = {
        "queues": [queue_definition("orders")],
        "bindings": [ends | {"vhost": "/", "routing_key": "other"}],
    }
    assert "bindings[0]: the source is empty" in api.request("POST", APPLY, file).json["reason"]
    api.do("POST", "definitions", file)
    assert api.get("definitions")["bindings"] == []


def test_apply_makes_a_repeated_entry_once(api):
    binding = {"vhost": "/", "source": "shop", "destination": "orders", "destination_type": "queue"}
    file = {
        "policies": [{"vhost": "/", "name": "p", "pattern": "", "definition": {"max-length": 9}}],
        "exchanges": [{"vhost": "/", "name": "shop"}],
        "queues": [queue_definition("orders")],
        "bindings": [binding],
    }
    twice = {name: entries * 2 for name, entries in file.items()}
    changes = api.do("POST", APPLY, twice).json["changes"]
    assert [change["kind"] for change in changes] == ["policy", "exchange", "queue", "binding"]


def test_apply_refuses_a_classic_default_that_would_come_to_mean_quorum(start_broker):
    api = Api(start_broker('default_queue_type = "quorum"'))
    file = {"vhosts": [{"name": "shop", "default_queue_type": "classic"}]}
    assert "only describes a vhost" in api.request("POST", APPLY, file).json["reason"]
