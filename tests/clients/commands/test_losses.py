"""A command that would cost messages says how many, and needs --force."""

import pytest

from support.api import Api
from support.commands import as_json, leveret, rows
from support.errors import channel_error
from support.messages import Consumer, numbered, publish, publish_backlog, reject_next
from support.queues import (
    declare,
    declare_bound,
    declare_with_dead_letters,
    queue_definition,
    queue_exists,
    ready_count,
)
from support.waiting import HOUR_MS, wait_for

pytestmark = [pytest.mark.confirms, pytest.mark.leveret_only]


def policy(name, priority=0, **definition):
    definition = {key.replace("_", "-"): value for key, value in definition.items()}
    return {
        "vhost": "/",
        "name": name,
        "pattern": "",
        "priority": priority,
        "definition": definition,
    }


def counts(answer):
    return {loss["queue"]: loss["messages"] for loss in answer["losses"]}


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        (["message-ttl=86"], 3000),
        (["max-length=100"], 2900),
        (["max-length-bytes=10000"], 2900),
        (["max-length-bytes=10000", "max-length=7"], 2993),
        (["message-ttl=86", "max-length-bytes=10000"], 3000),
    ],
)
def test_an_update_counts_what_it_would_destroy(broker, channel, change, lost):
    declare(channel, "orders", message_ttl=24 * HOUR_MS, max_priority=1)
    for priority in (0, 1):
        publish_backlog(broker, "orders", [b"x" * 100] * 1500, priority=priority)
    broker.restart()
    channel = broker.channel()

    rehearsal = rows(leveret(broker, "update", "orders", *change, "--dry-run"))
    assert f"orders in / {lost} messages destroyed" in [row.replace(",", "") for row in rehearsal]
    refusal = leveret(broker, "update", "orders", *change, status=1)
    assert f"would destroy {lost} messages; that takes --force" in refusal
    assert ready_count(channel, "orders") == 3000

    assert counts(as_json(broker, "update", "orders", *change, "--force")) == {"orders": lost}
    wait_for(lambda: ready_count(channel, "orders") == 3000 - lost)
    assert f'by=operator vhost="/" name="orders" messages={lost}' in broker.log


def test_an_update_that_costs_nothing_needs_no_force(broker, channel):
    declare(channel, "orders")
    publish(channel, "orders", *numbered(5))
    assert as_json(broker, "update", "orders", "max-length=5", "--dry-run")["losses"] == []
    assert Api(broker).get("queues/%2F/orders")["arguments"] == {"x-queue-type": "classic"}
    leveret(broker, "update", "orders", f"message-ttl={HOUR_MS}")
    leveret(broker, "update", "orders", "max-length=1", "overflow=reject-publish")
    assert ready_count(channel, "orders") == 5
    assert "destroy 4 messages" in leveret(
        broker, "update", "orders", "--remove", "overflow", status=1
    )


def test_every_way_of_losing_messages_is_counted(broker, channel, api):
    def foreseen(name, *change):
        return as_json(broker, "update", name, *change, "--dry-run")["losses"]

    def loss(name, messages, dead_lettered=False):
        return [{"vhost": "/", "queue": name, "messages": messages, "dead_lettered": dead_lettered}]

    declare(channel, "log", "stream")
    declare_with_dead_letters(channel, "orders")
    declare(channel, "keeping", dead_letter_exchange="none", dead_letter_strategy="at-least-once")
    for name in ("log", "orders", "keeping"):
        publish(channel, name, *[b"ten bytes!"] * 10)
    reject_next(channel, "keeping")
    wait_for(lambda: api.get("queues/%2F/keeping")["messages_dlx"])
    wait_for(lambda: api.get("queues/%2F/keeping")["messages"] == 10)

    assert foreseen("log", "max-age=1s") == loss("log", 10)
    assert foreseen("log", "max-length-bytes=30") == loss("log", 7)
    assert foreseen("log", "max-age=1D") == []
    assert foreseen("orders", "max-length=4") == loss("orders", 6, dead_lettered=True)
    assert foreseen("orders", "max-length=4", "dead-letter-routing-key=none") == loss("orders", 6)
    assert foreseen("orders", "expires=3600") == loss("orders", 10)
    assert foreseen("keeping", "dead-letter-strategy=at-most-once") == loss("keeping", 1)


def test_dead_letters_that_no_binding_takes_count_as_destroyed(broker, channel):
    channel.exchange_declare("by-key", "direct", durable=True)
    declare(channel, "sink")
    channel.queue_bind("sink", "by-key", "other")
    declare(channel, "orders", dead_letter_exchange="by-key")
    publish(channel, "orders", *numbered(10))
    assert "destroy 6 messages" in leveret(broker, "update", "orders", "max-length=4", status=1)
    channel.queue_bind("sink", "by-key", "orders")
    assert "dead-letter 6 messages" in leveret(broker, "update", "orders", "max-length=4", status=1)


def test_cutting_the_way_of_a_backlog_that_will_expire_needs_force(broker, channel, api):
    waiting = queue_definition("waiting", message_ttl=HOUR_MS, dead_letter_exchange="onward")
    channel.queue_declare("waiting", durable=True, arguments=waiting["arguments"])
    declare(channel, "sink")
    for exchange in ("onward", "also-onward"):
        channel.exchange_declare(exchange, "fanout", durable=True)
        channel.queue_bind("sink", exchange)
    publish(channel, "waiting", *numbered(10))

    typo = leveret(broker, "update", "waiting", "dead-letter-exchange=onwrad", status=1)
    assert "destroy 10 messages" in typo
    answer = api.request(
        "POST", "leveret/apply?prune=true", {"queues": [waiting, queue_definition("sink")]}
    )
    blocked = {conflict["name"] for conflict in answer.json["conflicts"]}
    assert blocked == {"onward", "onward -> queue sink"}
    leveret(broker, "update", "waiting", "dead-letter-exchange=also-onward")


def test_messages_that_are_to_come_back_are_counted(broker, channel):
    def foreseen(name, *change):
        return counts(as_json(broker, "update", name, *change, "--dry-run"))

    declare(channel, "held")
    declare(channel, "waiting", delayed_retry_type="all", delayed_retry_min=HOUR_MS)
    for name in ("held", "waiting"):
        publish(channel, name, *numbered(3))
    Consumer(broker.channel(), "held").wait(3)
    for _ in range(3):
        reject_next(channel, "waiting", requeue=True)
    assert ready_count(channel, "waiting") == 0

    assert foreseen("held", "message-ttl=86") == foreseen("held", "expires=86") == {"held": 3}
    assert foreseen("held", f"message-ttl={HOUR_MS}", f"expires={HOUR_MS}") == {}
    assert foreseen("waiting", "message-ttl=60000") == {"waiting": 3}
    assert foreseen("waiting", "max-length=1") == {"waiting": 2}


def test_taking_the_dead_letter_exchange_from_what_is_about_to_expire_is_counted(broker, channel):
    declare_with_dead_letters(channel, "orders", message_ttl=2900)
    publish(channel, "orders", *numbered(3))
    removal = ("--remove", "dead-letter-exchange", "--remove", "dead-letter-routing-key")
    assert "destroy 3 messages" in leveret(broker, "update", "orders", *removal, status=1)


@pytest.mark.parametrize(
    ("wanted", "flags"),
    [
        ({"queues": [queue_definition("orders", message_ttl=86)]}, []),
        ({"policies": [policy("typo", priority=9, message_ttl=86)]}, []),
        # Without the policy that is pruned, the other one applies.
        (
            {"queues": [queue_definition("orders")], "policies": [policy("low", max_length=0)]},
            ["--prune"],
        ),
    ],
)
def test_apply_counts_what_it_would_destroy(broker, channel, definitions_file, wanted, flags):
    policies = [policy("low", max_length=0), policy("high", priority=1, max_length=100)]
    leveret(
        broker,
        "apply",
        definitions_file({"queues": [queue_definition("orders")], "policies": policies}),
    )
    publish(channel, "orders", *numbered(5))
    for rehearsal in (["--dry-run"], []):
        answer = as_json(broker, "apply", definitions_file(wanted), *flags, *rehearsal, status=1)
        assert (answer["applied"], counts(answer)) == (False, {"orders": 5})
        assert "takes --force" in answer["conflicts"][0]["detail"]
    assert ready_count(channel, "orders") == 5
    assert "orders in / 5 messages destroyed" in rows(
        leveret(broker, "apply", definitions_file(wanted), *flags, "--force")
    )
    wait_for(lambda: ready_count(channel, "orders") == 0)


def test_pruning_spares_a_queue_in_use_and_the_way_of_delayed_messages(
    broker, channel, definitions_file
):
    later = {
        "name": "later",
        "type": "x-delayed-message",
        "arguments": {"x-delayed-type": "fanout"},
    }
    kept = {"exchanges": [later | {"vhost": "/"}], "queues": [queue_definition("due")]}
    leveret(broker, "apply", definitions_file(kept))
    declare_bound(channel, "due", "later")
    publish(channel, "", "soon", exchange="later", headers={"x-delay": HOUR_MS})
    declare(channel, "busy")
    Consumer(broker.channel(), "busy")

    conflicts = as_json(broker, "apply", definitions_file(kept), "--prune", status=1)["conflicts"]
    assert [conflict["detail"] for conflict in conflicts] == [
        'key ""; its exchange is delaying 1 message; deleting it takes --force',
        "it has consumers (1); deleting it takes --force",
    ]
    leveret(broker, "apply", definitions_file(kept), "--prune", "--force")
    assert not queue_exists(channel.connection, "busy")


@pytest.mark.parametrize(
    ("wanted", "word"),
    [
        (
            {"queues": [{"vhost": "/", "name": "orders", "argumnts": {"x-max-length": 5}}]},
            "argumnts",
        ),
        ({"queues": [queue_definition("orders", mesage_ttl=HOUR_MS)]}, "x-mesage-ttl"),
        ({"queues": [queue_definition("new", mesage_ttl=HOUR_MS)]}, "x-mesage-ttl"),
        ({"queues": [queue_definition("new") | {"type": "quorum"}]}, "x-queue-type"),
        ({"queues": [queue_definition("new") | {"arguments": {"max-length": 1}}]}, "'max-length'"),
        ({"policies": [policy("p", max_length=9) | {"apply_to": "streams"}]}, "apply_to"),
        (
            {"exchanges": [{"vhost": "/", "name": "x", "arguments": {"alternate_exchange": "y"}}]},
            "alternate_exchange",
        ),
    ],
)
def test_apply_refuses_a_misspelt_word(broker, channel, api, definitions_file, wanted, word):
    declare(channel, "orders", message_ttl=HOUR_MS)
    before = api.get("definitions")
    assert word in leveret(broker, "apply", definitions_file(wanted), status=1)
    assert api.get("definitions") == before


def test_the_console_can_ask_what_rabbitmqs_routes_would_cost(channel, api):
    declare(channel, "orders")
    publish(channel, "orders", *numbered(5))
    short = policy("short", max_length=2)
    for method, route, body in [
        ("PUT", "policies/%2F/short", short),
        ("PUT", "operator-policies/%2F/short", short),
        ("POST", "definitions", {"policies": [short]}),
    ]:
        assert counts(api.do(method, f"leveret/preview/{route}", body).json) == {"orders": 3}
    assert ready_count(channel, "orders") == 5
    api.put("policies/%2F/short", short)
    assert ready_count(channel, "orders") == 2


@pytest.mark.parametrize("way", ["import", "apply", "apply over the queue"])
def test_a_broker_rebuilt_from_an_export_accepts_the_same_declares(
    broker, channel, api, start_broker, definitions_file, way
):
    declare(channel, "orders", max_length=1)
    for limit in (2, 3):
        leveret(broker, "update", "orders", f"max-length={limit}")
    export, rebuilt = api.get("definitions"), start_broker()
    if way == "apply over the queue":
        declare(rebuilt.channel(), "orders", max_length=3)
    if way == "import":
        Api(rebuilt).do("POST", "definitions", export)
    else:
        leveret(rebuilt, "apply", definitions_file(export))
    rebuilt.restart(kill=True)

    assert Api(rebuilt).get("definitions")["queues"] == export["queues"]
    for limit in (1, 2, 3):
        declare(rebuilt.channel(), "orders", max_length=limit)
    with channel_error(406, "received '4' but current is '3'"):
        declare(rebuilt.channel(), "orders", max_length=4)


@pytest.mark.parametrize("is_alternate", [False, True])
def test_pruning_spares_the_whole_way_of_a_backlog_that_will_expire(channel, api, is_alternate):
    def exchange(name, **arguments):
        return {"vhost": "/", "name": name, "type": "fanout", "arguments": arguments}

    def binding(source, kind, destination):
        ends = {"source": source, "destination_type": kind, "destination": destination}
        return ends | {"vhost": "/", "routing_key": ""}

    waiting = queue_definition("waiting", message_ttl=HOUR_MS, dead_letter_exchange="first")
    first = exchange("first", **({"alternate-exchange": "second"} if is_alternate else {}))
    kept = {
        "queues": [waiting, queue_definition("sink")],
        "exchanges": [first, exchange("second")],
        "bindings": [] if is_alternate else [binding("first", "exchange", "second")],
    }
    api.do("POST", "leveret/apply", kept)
    channel.queue_bind("sink", "second")
    assert api.do("POST", "leveret/apply?prune=true&dry_run=true", kept).json["conflicts"] == []
    publish(channel, "waiting", "later")
    [conflict] = api.do("POST", "leveret/apply?prune=true", kept).json["conflicts"]
    assert "will pass through exchange first may need it" in conflict["detail"]
    assert len(api.get("exchanges/%2F/second/bindings/source")) == 1
