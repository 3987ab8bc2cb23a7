"""`leveret why`: routes, queues that do not move, and drops."""

import time

import pytest

from support.broker import MEMORY_ALARM, restart_with
from support.commands import as_json, leveret, rows
from support.messages import Consumer, get, publish, reject_next
from support.queues import declare, declare_bound, ready_count
from support.waiting import HOUR_MS, wait_for

pytestmark = [pytest.mark.confirms, pytest.mark.leveret_only]


def hindrances(broker, queue):
    return [hindrance["code"] for hindrance in as_json(broker, "why", queue)["hindrances"]]


def test_a_route_is_shown_with_its_near_misses_and_nothing_is_published(broker, channel):
    declare_bound(channel, "all", "amq.topic", "order.#")
    declare_bound(channel, "short", "amq.topic", "order.*")
    broker.restart(kill=True)
    shown = leveret(broker, "why", "amq.topic", "order.eu.created")
    assert "would reach 1 queue: all" in shown
    assert "amq.topic -> queue all key `order.#`" in rows(shown)
    assert "`order.*` has 2 words and the key has 3" in shown
    assert ready_count(broker.channel(), "all") == 0
    assert as_json(broker, "why") == []
    assert as_json(broker, "why", "", "short")["queues"] == ["short"]


def test_the_trial_message_has_headers_and_a_body(broker, channel):
    wanted = {"x-filter": "headers.tier == 2 && body.amount > 10"}
    declare_bound(channel, "large", "amq.fanout", "", wanted)
    trial = ("why", "amq.fanout", "", "--body", '{"amount": 11}', "-H")
    assert as_json(broker, *trial, "tier=2")["queues"] == ["large"]
    assert "would reach no queue" in leveret(broker, *trial, 'tier="2"')


def test_what_is_missing_is_named(broker, api):
    api.put("vhosts/staging")
    api.put("exchanges/staging/orders", {"type": "topic"})
    assert "vhost `staging`" in leveret(broker, "why", "orders", "key")
    assert "no queue 'orders'" in leveret(broker, "why", "orders", status=1)
    assert "no vhost 'absent'" in leveret(broker, "why", "-p", "absent", "orders", status=1)


def test_a_queue_says_what_holds_it_back(broker, channel):
    declare(channel, "jobs", group_header="tenant")
    publish(channel, "jobs", "a1", "a2", headers={"tenant": "a"})
    publish(channel, "jobs", "other")
    assert "the queue has no consumer" in leveret(broker, "why", "jobs")
    channel.basic_qos(prefetch_count=1)
    Consumer(channel, "jobs").wait(1)
    assert hindrances(broker, "jobs") == ["prefetch_full", "waiting_on_key"]
    channel.connection.close()
    restart_with(broker, MEMORY_ALARM)
    assert hindrances(broker, "jobs") == ["alarm", "no_consumer"]


def test_each_setting_has_its_origin(broker, channel, api):
    declare(channel, "jobs", max_length=50, dedup_window=HOUR_MS)
    publish(channel, "jobs", "", message_id="one")
    api.put("policies/%2F/p", {"pattern": "jobs", "definition": {"expires": HOUR_MS}})
    api.put("operator-policies/%2F/p", {"pattern": "jobs", "definition": {"max-length": 5}})
    leveret(broker, "update", "jobs", "overflow=reject-publish")
    assert {
        "x-expires 3600000 from the policy",
        "x-max-length 5 from the operator policy",
        'x-overflow "reject-publish" from the update',
        "x-dedup-window 3600000 from the argument",
        "1 id remembered",
    } <= set(rows(leveret(broker, "why", "jobs")))


def test_each_kind_of_drop_is_listed(broker, channel, api):
    began = time.time() * 1000 - 1000
    publish(channel, "nowhere", "1", "2", exchange="amq.direct")
    loop = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead_letter_cycle"}
    queues = {
        "expired": {"message_ttl": 0},
        "overflow": {"max_length": 0},
        "duplicate": {"dedup_window": HOUR_MS},
        "rejected": {},
        "delivery_limit": {"delivery_limit": 0},
        "missing_dead_letter_exchange": {"max_length": 0, "dead_letter_exchange": "absent"},
        "unroutable_dead_letter": {"max_length": 0, "dead_letter_exchange": "amq.direct"},
        "dead_letter_cycle": {"message_ttl": 1, **loop},
    }
    for name, arguments in queues.items():
        declare(channel, name, **arguments)
        publish(channel, name, "", message_id="same")
    publish(channel, "duplicate", "", message_id="same")
    reject_next(channel, "rejected")
    reject_next(channel, "delivery_limit", requeue=True)

    wait_for(lambda: len(api.get("leveret/drops")) == len(queues) + 1)
    *drops, oldest = as_json(broker, "why")
    assert {(d["reason"], d["queue"], d["routing_key"]) for d in drops} == {
        (q, q, q) for q in queues
    }
    assert began <= oldest["time"] <= drops[0]["time"] <= time.time() * 1000 + 1000
    assert rows(leveret(broker, "why"))[-1].endswith("Z 2 unroutable / amq.direct nowhere")


def test_the_list_of_drops_is_bounded_and_cannot_command_a_terminal(broker, channel):
    for number in range(600):
        publish(channel, f"\x1b[2J\n{number}", "", delivery_mode=1)
    shown = leveret(broker, "why")
    assert len(shown.splitlines()) == 501
    assert "\x1b" not in shown
    assert shown.splitlines()[1].endswith(r"\u{1b}[2J\n599")


def test_a_user_is_told_only_of_what_they_may_use(channel, api):
    declare(channel, "secret")
    publish(channel, "secret", "")
    channel.basic_reject(get(channel, "secret").method.delivery_tag, requeue=False)
    publish(channel, "nowhere", "")
    user = api.add_user("nobody", configure="^$", write="^$", read="^$")
    assert (len(api.get("leveret/drops")), user.get("leveret/drops")) == (2, [])
    assert user.request("GET", "leveret/why/%2F/queues/secret").status == 401
    trial = {"routing_key": "secret"}
    assert user.request("POST", "leveret/why/%2F/exchanges/amq.default", trial).status == 401


def test_a_trial_takes_wrapped_base64_as_a_publish_does(api):
    message = {"routing_key": "", "payload": "aGVs\nbG8=", "payload_encoding": "base64"}
    assert api.request("POST", "leveret/why/%2F/exchanges/amq.direct", message).status == 200
