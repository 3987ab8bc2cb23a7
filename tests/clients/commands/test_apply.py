"""`leveret apply`: the topology becomes what a definitions file says."""

import pytest

from support.commands import as_json, leveret, rows, start_command
from support.messages import bodies, drain, get, publish
from support.queues import declare, declare_bound, queue_definition, queue_exists
from support.waiting import HOUR_MS, wait_for

pytestmark = [pytest.mark.confirms, pytest.mark.leveret_only]


def exchange(name, **more):
    return {"vhost": "/", "name": name, "type": "topic", "durable": True} | more


def binding(source, destination, key=""):
    ends = {"source": source, "destination": destination, "destination_type": "queue"}
    return {"vhost": "/", "routing_key": key} | ends


SHOP = {
    "vhosts": [{"name": "staging"}],
    "policies": [{"vhost": "/", "name": "cap", "pattern": "", "definition": {"max-length": 9}}],
    "exchanges": [exchange("shop")],
    "queues": [
        queue_definition("orders", message_ttl=HOUR_MS),
        queue_definition("orders", "staging"),
    ],
    "bindings": [binding("shop", "orders", "order.#")],
}


def summary(items):
    return [" ".join(filter(None, (i.get("action"), i["kind"], i["name"]))) for i in items]


def test_a_file_is_rehearsed_applied_durably_and_then_changes_nothing(
    broker, api, definitions_file
):
    before = api.get("definitions")
    rehearsal = rows(leveret(broker, "apply", definitions_file(SHOP), "--dry-run"))
    assert rehearsal[0] == "Would make 6 changes:"
    assert "create queue orders in / durable, x-message-ttl: 3600000" in rehearsal
    assert api.get("definitions") == before
    assert rows(leveret(broker, "apply", definitions_file(SHOP))) == [
        "Made 6 changes:",
        *rehearsal[1:],
    ]

    broker.restart(kill=True)
    assert (
        leveret(broker, "apply", definitions_file(SHOP, "utf-16"), "--prune")
        == "Nothing to change.\n"
    )
    channel = broker.channel(confirm=True)
    publish(channel, "order.created", "1", exchange="shop")
    assert bodies(drain(channel, "orders")) == [b"1"]


def test_an_export_is_no_different_from_what_clients_declared(
    broker, channel, api, definitions_file
):
    declare(channel, "orders", "quorum", max_length=5)
    channel.queue_bind("orders", "amq.headers", "", {"tier": 2, "x-match": "all"})
    answer = as_json(broker, "apply", definitions_file(api.get("definitions")), "--prune")
    assert (answer["changes"], answer["ignored"]) == ([], ["permissions", "users"])
    one_vhost = definitions_file(api.get("definitions/%2F"))
    assert "--vhost" in leveret(broker, "apply", one_vhost, status=1)
    assert as_json(broker, "apply", one_vhost, "--prune", "-p", "/")["changes"] == []


def test_arguments_change_in_place(broker, channel, definitions_file):
    declare(channel, "orders", message_ttl=HOUR_MS, max_length=5)
    publish(channel, "orders", "kept")
    wanted = definitions_file({"queues": [queue_definition("orders", max_length=2)]})
    assert rows(leveret(broker, "apply", wanted))[1] == (
        "update queue orders in / x-max-length: 5 -> 2, x-message-ttl: 3600000 -> not set"
    )
    assert as_json(broker, "apply", wanted)["changes"] == []
    declare(channel, "orders", max_length=2)
    assert bodies(drain(channel, "orders")) == [b"kept"]


def test_what_cannot_be_changed_is_listed_and_stops_the_rest(
    broker, channel, api, definitions_file
):
    channel.exchange_declare("shop", "direct", durable=True)
    declare(channel, "typed")
    declare(channel, "ranked")
    queues = [
        queue_definition("new"),
        queue_definition("typed", queue_type="quorum"),
        queue_definition("ranked", max_priority=3),
    ]
    before = api.get("definitions")
    wanted = definitions_file({"exchanges": [exchange("shop")], "queues": queues})
    shown = leveret(broker, "apply", wanted, status=1)
    assert 'type: "direct" -> "topic"' in shown
    assert 'x-queue-type: "classic" -> "quorum"' in shown
    assert "x-max-priority: not set -> 3" in shown
    assert "nothing was changed, because of 3 conflicts" in shown
    assert api.get("definitions") == before


def test_a_bad_file_changes_nothing(broker, api, definitions_file, tmp_path):
    before = api.get("definitions")
    for mistake, cause in [
        ({"bindings": [binding("shop", "absent")]}, "bindings[0]: no queue 'absent'"),
        (
            {"queues": [queue_definition("a"), queue_definition("b", max_length=-1)]},
            "queues[1]: invalid arg",
        ),
        (
            {"queues": [queue_definition("a"), queue_definition("a", max_length=1)]},
            "defined differently",
        ),
        ({"queues": [queue_definition("a", "absent")]}, "absent"),
        ({"queues": [], "queus": [queue_definition("a")]}, "no list called 'queus'"),
        ({"queues": "orders"}, "invalid JSON"),
    ]:
        assert cause in leveret(
            broker, "apply", definitions_file(SHOP | mistake), "--prune", status=1
        )
    assert "cannot read" in leveret(broker, "apply", tmp_path / "absent.json", status=1)
    assert api.request("POST", "leveret/apply?dry_run=yes", SHOP).status == 400
    assert api.get("definitions") == before


def test_pruning_spares_what_a_file_cannot_define_and_other_vhosts(
    broker, channel, api, definitions_file
):
    api.put("vhosts/other")
    api.put("queues/other/untouched", {})
    api.put("policies/%2F/old", {"pattern": "", "definition": {"max-length": 9}})
    channel.exchange_declare("old")
    declare_bound(channel, "old", "amq.topic", "old")
    declare_bound(channel, "orders", "amq.topic", "stale")
    channel.queue_declare("mine", exclusive=True)
    spared = ["mine", channel.queue_declare("").method.queue]
    for name in spared:
        channel.queue_bind(name, "amq.topic", "#")
    wanted = definitions_file({"queues": [queue_definition("orders")]})
    surplus = ["binding amq.topic -> queue old", "binding amq.topic -> queue orders"]
    surplus += ["queue old", "exchange old", "policy old"]

    answer = as_json(broker, "apply", wanted)
    assert (answer["changes"], summary(answer["kept"])) == ([], surplus)
    changes = as_json(broker, "apply", wanted, "--prune")["changes"]
    assert summary(changes) == [f"delete {item}" for item in surplus]
    assert {queue["name"] for queue in api.get("queues")} == {*spared, "orders", "untouched"}
    publish(channel, "stale", "1", exchange="amq.topic")
    assert [len(drain(channel, name)) for name in [*spared, "orders"]] == [1, 1, 0]
    assert leveret(broker, "apply", wanted, "--prune") == "Nothing to change.\n"


def test_what_holds_messages_is_pruned_only_by_force(broker, channel, definitions_file):
    channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "direct"})
    publish(channel, "", "1", exchange="later", headers={"x-delay": HOUR_MS})
    for name in ("ready", "unacked"):
        declare(channel, name)
        publish(channel, name, "1")
    get(channel, "unacked")
    prune = ("apply", definitions_file({"vhosts": [{"name": "/"}]}), "--prune")
    refused = as_json(broker, *prune, status=1)["conflicts"]
    assert summary(refused) == ["queue ready", "queue unacked", "exchange later"]
    assert queue_exists(channel.connection, "ready")
    assert len(as_json(broker, *prune, "--force")["changes"]) == 3
    assert not queue_exists(channel.connection, "ready")


def test_pruning_does_not_take_away_what_the_file_needs(broker, channel, definitions_file):
    channel.exchange_declare("shop", "topic", durable=True, auto_delete=True)
    declare_bound(channel, "orders", "shop", "stale")
    undefined = definitions_file({"bindings": [binding("amq.topic", "orders")]})
    assert "does not define it" in leveret(broker, "apply", undefined, "--prune", status=1)
    wanted = definitions_file(
        {"exchanges": [exchange("shop", auto_delete=True)], "queues": [queue_definition("orders")]}
    )
    leveret(broker, "apply", wanted, "--prune")
    assert leveret(broker, "apply", wanted, "--prune") == "Nothing to change.\n"


def test_applying_again_finishes_what_a_kill_interrupted(broker, channel, definitions_file):
    names = [f"q{number:04}" for number in range(2000)]
    bindings = [binding("amq.direct", name) for name in names]
    wanted = definitions_file(
        {"queues": [queue_definition(name) for name in names], "bindings": bindings}
    )
    with start_command(broker, "apply", wanted) as apply:
        wait_for(lambda: queue_exists(channel.connection, names[0]))
        broker.kill()
        apply.communicate()
    broker.start()
    leveret(broker, "apply", wanted)
    assert leveret(broker, "apply", wanted, "--prune") == "Nothing to change.\n"


@pytest.mark.parametrize("route", ["leveret/apply", "definitions"])
def test_a_shadowed_policy_never_applies(channel, api, route):
    declare(channel, "orders")
    publish(channel, "orders", "1", "2", "3")
    policies = [
        {"vhost": "/", "name": name, "pattern": "", "priority": n, "definition": {"max-length": n}}
        for name, n in [("a", 1), ("b", 9)]
    ]
    api.do("POST", route, {"policies": policies})
    assert len(api.get("policies")) == 2
    assert len(drain(channel, "orders")) == 3


def for_orders(definition):
    return [{"vhost": "/", "name": "p", "pattern": "^orders$", "definition": definition}]


LIMIT, REJECT = {"max-length": 1}, {"overflow": "reject-publish"}


@pytest.mark.parametrize(
    ("old_arguments", "old_policy", "arguments", "policy"),
    [
        ({}, None, REJECT, LIMIT),
        ({}, None, LIMIT, REJECT),
        ({"overflow": "drop-head"}, None, {}, LIMIT | REJECT),
        (REJECT, LIMIT, {}, None),
        (LIMIT, REJECT, {}, None),
        (LIMIT, REJECT, {"max-length": 9}, {"overflow": "drop-head"}),
    ],
)
def test_no_mixture_of_old_and_new_settings_drops_messages(
    broker, channel, api, definitions_file, old_arguments, old_policy, arguments, policy
):
    declare(channel, "orders")
    publish(channel, "orders", "1", "2", "3")
    for own, shared in [(old_arguments, old_policy), (arguments, policy)]:
        listed = for_orders(shared) if shared else []
        wanted = {"queues": [queue_definition("orders", **own)], "policies": listed}
        leveret(broker, "apply", definitions_file(wanted), "--prune")
        assert api.get("queues/%2F/orders")["messages"] == 3
        assert (
            leveret(broker, "apply", definitions_file(wanted), "--prune") == "Nothing to change.\n"
        )


def test_a_new_limit_waits_for_the_way_of_its_dead_letters(broker, channel, definitions_file):
    declare(channel, "orders")
    publish(channel, "orders", "1", "2", "3")
    wanted = {
        "policies": for_orders(LIMIT | {"dead-letter-exchange": "dead"}),
        "exchanges": [exchange("dead")],
        "queues": [queue_definition("dead")],
        "bindings": [binding("dead", "dead", "#")],
    }
    leveret(broker, "apply", definitions_file(wanted), "--force")
    assert bodies([get(channel, "dead"), get(channel, "dead")]) == [b"1", b"2"]


def test_dead_letters_meet_only_the_new_settings(broker, channel, definitions_file):
    declare(channel, "dead", max_length=1)
    declare(channel, "orders", dead_letter_exchange="amq.fanout", dead_letter_routing_key="old")
    channel.queue_bind("dead", "amq.direct", "orders")
    publish(channel, "orders", "1", "2", "3", "4")
    wanted = {
        "policies": for_orders(LIMIT | {"dead-letter-exchange": "amq.direct"}),
        "queues": [queue_definition("orders"), queue_definition("dead")],
    }
    leveret(broker, "apply", definitions_file(wanted), "--force")
    assert bodies([get(channel, "dead") for _ in range(3)]) == [b"1", b"2", b"3"]


def test_a_misspelt_rehearsal_is_refused(channel, api):
    declare(channel, "orders")
    publish(channel, "orders", "1")
    delete = "leveret/messages/%2F/queues/orders/delete"
    for target, body in [
        ("leveret/apply?prune=true&force=true&dry-run=true", {"vhosts": [{"name": "/"}]}),
        (delete, {"all": True, "dryrun": True}),
        (delete + "?dry_run=true", {"all": True}),
    ]:
        response = api.request("POST", target, body)
        assert (response.status, "unknown" in response.text) == (400, True)
    assert len(drain(channel, "orders")) == 1


def test_pruning_a_last_binding_does_not_lose_delayed_messages(broker, channel, definitions_file):
    options = {"auto_delete": True, "arguments": {"x-delayed-type": "direct"}}
    channel.exchange_declare("later", "x-delayed-message", durable=True, **options)
    declare_bound(channel, "orders", "later")
    publish(channel, "", "1", exchange="later", headers={"x-delay": HOUR_MS})
    later = exchange("later", type="x-delayed-message", **options)
    prune = (
        "apply",
        definitions_file({"exchanges": [later], "queues": [queue_definition("orders")]}),
        "--prune",
    )
    assert "last binding" in leveret(broker, *prune, status=1)
    assert as_json(broker, *prune, "--force")["applied"]
