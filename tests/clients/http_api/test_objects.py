"""Queues, bindings, messages, policies, vhosts and listings."""

import pytest

from support.api import Api, path
from support.errors import connection_error
from support.messages import Consumer, publish_all
from support.queues import ready_count
from support.waiting import pump_until


def test_changes_are_answered_as_rabbitmq_does_and_survive_a_kill(api):
    assert api.put("queues/%2F/q", {"durable": "true", "node": None}) == 201
    assert api.put("queues/%2F/q/", {"durable": True}) == 204
    assert "inequivalent arg 'durable'" in api.request("PUT", "queues/%2F/q").json["reason"]
    assert api.request("PUT", "queues/none/q").json["reason"] == "vhost_not_found"
    assert api.request("DELETE", "queues/%2F/none").status == 404
    assert api.request("PUT", "queues/%2F/q", b"{").status == 400
    shovel = api.request("PUT", "parameters/shovel/%2F/s", {"value": {}})
    assert "no shovels" in shovel.json["reason"]
    api.put("vhosts/%2F", {"description": "kept"})
    api.do("PATCH", "leveret/vhosts/%2F", {"tracing": True})
    api.publish("q", "durable", properties={"delivery_mode": 2})
    api.broker.restart(kill=True)
    api = Api(api.broker)
    assert api.get("vhosts/%2F?columns=description,tracing") == {
        "description": "kept",
        "tracing": True,
    }
    assert [message["payload"] for message in api.take("q").json] == ["durable"]


def test_a_binding_is_found_at_its_location(api):
    api.put("queues/%2F/q")
    base = "bindings/%2F/e/amq.topic/q"
    created = api.do("POST", f"{base}/q", {"routing_key": "a.*.# ~_-/é"})
    assert created.headers["location"] == "q/a.%252A.%2523%2B%257E_-%252F%25C3%25A9"
    for body in [{}, {"arguments": {"a": 1}}, {"routing_key": "k", "arguments": {"a": [2]}}]:
        location = api.do("POST", f"{base}/q", body).headers["location"]
        assert body.items() <= api.get(f"{base}/{location}").items()
        api.do("DELETE", f"{base}/{location}")
    assert [binding["source"] for binding in api.get("queues/%2F/q/bindings")] == ["", "amq.topic"]


def test_messages_go_in_and_out_unchanged(api):
    api.put("queues/%2F/q")
    properties = {
        "type": "t",
        "timestamp": 5,
        "headers": {"list": [1, 2.5, None], "in": {"a": True}},
    }
    api.publish("q", "/wA=", payload_encoding="base64", properties=properties)
    api.publish("q", "你好")
    first, second = api.take("q", "ack_requeue_true").json
    assert (first["payload"], first["properties"], first["message_count"]) == (
        "/wA=",
        properties,
        1,
    )
    everything = api.take("q", count=-1).json
    assert [message["payload"] for message in everything] == ["/wA=", second["payload"]]
    assert api.take("q").json == []
    assert api.publish("nowhere").json == {"routed": False}
    assert api.take("q", count=10_001).status == 400
    for bad in [{"priority": 256}, {"headers": {"k" * 256: 1}}, {"headers": {"k": "v" * 140_000}}]:
        assert api.publish("q", properties=bad).status == 400
    assert api.publish("k" * 256).status == 400


def test_an_alarm_refuses_publishes_and_fails_the_health_check(api):
    api.put("leveret/limits", {"memory_limit": 1})
    assert api.publish("q").status == 503
    assert api.request("GET", "health/checks/alarms").json["alarms"][0]["resource"] == "memory"
    api.put("leveret/limits", {"memory_fraction": 0.9})
    assert api.get("health/checks/alarms") == {"status": "ok"}


def test_policies_apply_to_live_queues(api):
    channel = api.broker.channel(confirm=True)
    channel.queue_declare("q")
    api.put("policies/%2F/p", {"pattern": "^q", "definition": {"max-length": 3}})
    publish_all(channel, "q", [b""] * 5)
    assert ready_count(channel, "q") == 3
    api.put("operator-policies/%2F/o", {"pattern": "", "definition": {"max-length": 2}})
    queue = api.get("queues/%2F/q")
    assert (queue["messages"], queue["policy"], queue["operator_policy"]) == (2, "p", "o")
    assert queue["effective_policy_definition"] == {"max-length": 2}
    api.do("DELETE", "policies/%2F/p")
    api.do("DELETE", "operator-policies/%2F/o")
    publish_all(channel, "q", [b""] * 5)
    assert ready_count(channel, "q") == 7
    mirrored = {"pattern": "", "definition": {"ha-mode": "all"}}
    assert "not supported" in api.request("PUT", "policies/%2F/p", mirrored).json["reason"]


def test_lists_are_filtered_sorted_and_paged(api):
    api.do("POST", "definitions/%2F", {"queues": [{"name": f"q{n:02}"} for n in range(25)]})
    api.publish("q07")
    assert api.get("queues?page=2&page_size=8&name=Q1&columns=name") == {
        "items": [{"name": "q18"}, {"name": "q19"}],
        "page": 2,
        "page_size": 8,
        "page_count": 2,
        "item_count": 2,
        "filtered_count": 10,
        "total_count": 25,
    }
    field = "message_stats.publish"
    busiest = api.get(f"queues?sort={field}&sort_reverse=true&columns=name,{field}")[0]
    assert busiest == {"name": "q07", "message_stats": {"publish": 1}}
    assert api.get("queues/%2F?page=1&use_regex=true&name=4$")["item_count"] == 3
    assert api.get("queues?page=1&name=none")["page_count"] == 0
    assert api.request("GET", "queues?page=2").json["error"] == "page_out_of_range"
    assert api.request("GET", "queues?page=one").json["error"] == "bad_request"
    for query in ["page=0", "page=x", "page=1&page_size=501", "name=(&use_regex=true"]:
        assert api.request("GET", f"queues?{query}").status == 400


def test_a_connection_is_described_and_closed(api):
    connection = api.broker.connect(client_properties={"connection_name": "worker"})
    channel = connection.channel()
    channel.queue_declare("q", exclusive=True)
    consumer = Consumer(channel, "q", exclusive=True)
    api.publish("q", "four")
    consumer.wait(1)
    [listed], queue = api.get("connections"), api.get("queues/%2F/q")
    assert (listed["user_provided_name"], listed["channels"]) == ("worker", 1)
    assert (queue["owner_pid"], queue["exclusive_consumer_tag"]) == (listed["pid"], consumer.tag)
    assert (queue["messages_unacknowledged"], queue["message_bytes"]) == (1, 4)
    assert api.get(path("channels", f"{listed['name']} (1)"))["consumer_details"] == api.get(
        "consumers"
    )
    api.request("DELETE", path("connections", listed["name"]), x_reason="enough")
    with connection_error(320, "enough"):
        pump_until(connection, lambda: False)


@pytest.mark.parametrize(
    ("name", "label"), [("a/b%2F +?#", "a/b%2F +?#"), ('"队列"\\', r"\"队列\"\\")]
)
def test_hostile_names_stay_text(api, name, label):
    vhost = f"{name}\nfake 1"
    api.put(path("vhosts", vhost))
    api.put(path("queues", vhost, name))
    assert api.get(path("queues", vhost, name) + "?columns=vhost,name") == {
        "vhost": vhost,
        "name": name,
    }
    lines = api.do("GET", "/metrics/per-object").text.splitlines()
    assert f'rabbitmq_queue_messages{{vhost="{label}\\nfake 1",queue="{label}"}} 0' in lines
    assert not any(line.startswith("fake") for line in lines + api.broker.log.splitlines())


def test_a_publish_passes_over_an_unknown_property(api):
    api.put("queues/%2F/q")
    assert api.publish("q", properties={"unknown": 1, "type": "t"}).json == {"routed": True}
    assert api.take("q").json[0]["properties"] == {"type": "t"}


def test_vhost_limits_are_a_runtime_parameter_too(api):
    target = "parameters/vhost-limits/%2F/limits"
    assert api.put(target, {"value": {"max-queues": 1, "max-connections": 5}}) == 201
    assert api.put(target, {"value": {"max-queues": 1}}) == 204
    assert api.get("vhost-limits") == [{"vhost": "/", "value": {"max-queues": 1}}]
    assert api.get(target)["value"] == {"max-queues": 1}
    api.put("queues/%2F/first")
    assert "limit" in api.request("PUT", "queues/%2F/second").json["reason"]
    assert api.add_user("maker", "policymaker").request("DELETE", target).status == 401
    api.do("DELETE", target)
    assert api.put("queues/%2F/second") == 201


def test_a_protected_vhost_outlasts_a_delete_a_put_and_a_restart(api):
    api.put("vhosts/v")
    api.do("POST", "vhosts/v/deletion/protection")
    api.put("vhosts/v", {"description": "changed"})
    api.broker.restart(kill=True)
    api = Api(api.broker)
    assert api.get("vhosts/v")["metadata"]["protected_from_deletion"]
    assert api.request("DELETE", "vhosts/v").status == 412
    api.do("DELETE", "vhosts/v/deletion/protection")
    assert api.do("DELETE", "vhosts/v").status == 204


def test_a_users_topic_permissions_in_a_vhost_are_one_resource(api):
    target = "topic-permissions/%2F/guest"
    assert api.put(target, {"exchange": "a", "write": "", "read": ""}) == 201
    assert api.put(target, {"exchange": "b", "write": "", "read": ""}) == 204
    assert api.do("DELETE", f"{target}/other").status == 204
    api.do("DELETE", f"{target}/a")
    assert [granted["exchange"] for granted in api.get(f"{target}/a")] == ["b"]
    api.do("DELETE", target)
    assert api.request("DELETE", f"{target}/a").status == 404


@pytest.mark.parametrize("algorithm", [None, ""])
def test_a_hash_with_a_blank_algorithm_makes_no_user(api, algorithm):
    user = {"password_hash": api.get("auth/hash_password/secret")["ok"], "tags": "management"}
    refused = api.request("PUT", "users/app", user | {"hashing_algorithm": algorithm})
    assert "hashing_algorithm" in refused.json["reason"]
    assert api.put("users/app", user) == 201
    assert Api(api.broker).log_in("app", "secret").get("whoami")["name"] == "app"


def test_a_name_pattern_that_is_too_costly_is_refused(api):
    channel = api.broker.channel()
    for number in range(500):
        channel.queue_declare("a" * 240 + str(number))
    answer = api.request("GET", "queues?use_regex=true&name=(?:a|a){12}[^a0-9]")
    assert answer.status == 400
    assert "simplify it" in answer.json["reason"]
