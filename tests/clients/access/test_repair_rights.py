"""Each way to read, move or destroy a message needs the rights that AMQP would ask for."""

import pytest

from support.messages import bodies, drain, numbered, publish, reject_next
from support.queues import declare, declare_bound, ready_count, wait_until_ready
from support.waiting import HOUR_MS

pytestmark = [pytest.mark.confirms, pytest.mark.leveret_only]


OWN_KEYS = r"^{username}\."
DELAYED = "leveret/messages/%2F/exchanges/later"


def limit_keys(api, user, exchange, write=OWN_KEYS, read=OWN_KEYS):
    api.put(f"topic-permissions/%2F/{user}", {"exchange": exchange, "write": write, "read": read})


def keys(answer):
    return sorted(message["routing_key"] for message in answer.json["messages"])


@pytest.fixture
def later(channel):
    """A topic exchange that delays one message of ada's, and more than a batch of bob's."""
    channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "topic"})
    for key, count in [("bob.secret", 1100), ("ada.own", 1)]:
        publish(
            channel,
            key,
            *numbered(count),
            exchange="later",
            headers={"x-delay": HOUR_MS},
            delivery_mode=1,
        )


def test_delayed_messages_are_seen_and_cancelled_only_by_key(later, api):
    ada = api.add_user("ada")
    limit_keys(api, "ada", "later")
    assert keys(ada.do("POST", f"{DELAYED}/browse", {})) == ["ada.own"]
    probe = ada.do("POST", f"{DELAYED}/browse", {"filter": "int(routing_key) > 0"})
    assert "bob" not in probe.text
    assert probe.json["scanned"] == 1

    limit_keys(api, "ada", "later", read=".*")
    assert ada.do("POST", f"{DELAYED}/delete", {"all": True}).json["done"] == 1
    assert api.get("exchanges/%2F/later")["messages_delayed"] == 1100


def test_a_reader_cannot_cancel_what_others_wait_for(later, api):
    reader = api.add_user("reader", configure="")
    assert reader.do("POST", f"{DELAYED}/browse", {}).json["messages"]
    assert reader.request("POST", f"{DELAYED}/delete", {"all": True}).status == 401


def test_drops_show_only_the_keys_that_the_user_could_receive(channel, api):
    for exchange in ("amq.topic", "amq.direct", ""):
        for key in ("ada.own", "bob.secret"):
            publish(channel, key, "lost", exchange=exchange)
    channel.queue_declare("ada.taken", exclusive=True, arguments={"x-max-length": 0})
    channel.queue_bind("ada.taken", "amq.topic", "bob.private")
    publish(channel, "bob.private", "pushed out", exchange="amq.topic")
    ada = api.add_user("ada", read=r"^(ada\.|amq\.topic)")
    limit_keys(api, "ada", "amq.topic")
    seen = {(drop["exchange"], drop["routing_key"]) for drop in ada.get("leveret/drops")}
    assert seen == {("amq.topic", "ada.own"), ("", "ada.own")}


@pytest.mark.parametrize(
    ("exchange", "key", "refusal"),
    [
        ("amq.topic", "ada.own", None),
        ("amq.topic", "bob.pay", "write access to topic 'bob.pay'"),
        ("amq.direct", "ada.own", "write access to exchange 'amq.direct'"),
        ("inner", "ada.own", "cannot publish to internal exchange"),
    ],
)
def test_a_replay_needs_the_right_to_publish_what_it_claims(channel, api, exchange, key, refusal):
    channel.exchange_declare("inner", internal=True)
    declare(channel, "payments")
    declare(channel, "ada.dead")
    death = {"queue": "payments", "exchange": exchange, "routing-keys": [key]}
    publish(channel, "ada.dead", "forged", headers={"x-death": [death]})
    ada = api.add_user("ada", write=r"^(amq\.(default|topic)|inner)$")
    limit_keys(api, "ada", "amq.topic")

    answer = ada.do("POST", "leveret/messages/%2F/queues/ada.dead/replay", {"all": True}).json
    assert ready_count(channel, "payments") == answer["done"] == (0 if refusal else 1)
    assert not refusal or refusal in next(iter(answer["skipped"]))


def test_a_move_cannot_pass_on_what_only_another_could_publish(channel, api):
    declare(channel, "payments")
    declare_bound(channel, "copies", "amq.fanout")
    publish(channel, "", "by exchange", exchange="amq.fanout")
    publish(channel, "copies", "by user", user_id="guest")
    publish(channel, "copies", "plain")
    move = ("POST", "leveret/messages/%2F/queues/copies/move", {"all": True, "to": "payments"})
    api.add_user("ada", write=r"^amq\.default$").do(*move)
    assert bodies(drain(channel, "payments")) == [b"plain"]
    api.add_user("ada", tags="management,impersonator").do(*move)
    assert bodies(drain(channel, "payments")) == [b"by exchange", b"by user"]


def test_an_update_cannot_move_messages_that_the_user_may_not_read(channel, api):
    declare_bound(channel, "dead", "amq.fanout")
    declare(channel, "secret")
    api.put(
        "policies/%2F/p",
        {"pattern": "^secret$", "definition": {"dead-letter-exchange": "amq.fanout"}},
    )
    publish(channel, "secret", *numbered(2))
    ada = api.add_user("ada", read="^dead$")
    for query in ("force=true", "dry_run=true"):
        refused = ada.request(
            "PATCH", f"leveret/queues/%2F/secret?{query}", {"arguments": {"x-max-length": 0}}
        )
        assert (refused.status, "read access to queue 'secret'" in refused.text) == (401, True)
    reject_next(channel, "secret")
    wait_until_ready(channel, "dead", 1)
    assert ready_count(channel, "secret") == 1


def test_an_update_cannot_dead_letter_with_another_users_key(channel, api):
    declare(channel, "orders")
    ada = api.add_user("ada")
    limit_keys(api, "ada", "amq.topic")
    for key, status in [(None, 401), ("bob.pay", 401), ("ada.dead", 204)]:
        arguments = {"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": key}
        assert (
            ada.request("PATCH", "leveret/queues/%2F/orders", {"arguments": arguments}).status
            == status
        )


def test_apply_deletes_and_updates_only_what_its_caller_may(channel, api):
    declare(channel, "orders")
    publish(channel, "orders", "kept")
    admin = api.add_user("admin", tags="administrator", configure="^own")
    shorter = {"vhost": "/", "name": "orders", "arguments": {"x-max-length": 0}}
    for wanted in ({"vhosts": [{"name": "/"}]}, {"queues": [shorter]}):
        answer = admin.do("POST", "leveret/apply?prune=true&force=true", wanted).json
        assert "configure access to queue 'orders'" in answer["conflicts"][0]["detail"]
    assert ready_count(channel, "orders") == 1


def test_apply_prunes_a_binding_only_if_its_caller_may_unbind(channel, api):
    channel.queue_declare("orders", durable=True)
    channel.queue_bind("orders", "amq.fanout")
    wanted = {"queues": [{"vhost": "/", "name": "orders"}]}
    reader = api.add_user("reader", tags="administrator", write="^$")
    [conflict] = reader.do("POST", "leveret/apply?prune=true", wanted).json["conflicts"]
    assert "write access to queue 'orders'" in conflict["detail"]
    writer = api.add_user("writer", tags="administrator", configure="^$")
    assert writer.do("POST", "leveret/apply?prune=true", wanted).json["applied"]
    assert api.get("exchanges/%2F/amq.fanout/bindings/source") == []
