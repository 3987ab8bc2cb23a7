"""Dead-letter routing, the death headers, cycles, and the move under a crash."""

import datetime
import time

import pytest

from support.broker import kill_during
from support.messages import (
    bodies,
    deaths,
    drain,
    get,
    header,
    let_timers_run,
    numbered,
    publish,
    publish_backlog,
    reject_next,
    sync,
    take,
)
from support.queues import (
    declare,
    declare_bound,
    declare_with_dead_letters,
    ready_count,
    wait_until_ready,
)
from support.waiting import HOUR_MS

pytestmark = pytest.mark.confirms


AT_LEAST_ONCE = {"dead_letter_strategy": "at-least-once", "overflow": "reject-publish"}


def test_death_is_recorded_exactly(channel, queue_type):
    declare(channel, "q", queue_type, dead_letter_exchange="amq.fanout")
    channel.queue_bind("q", "amq.direct", "key")
    declare_bound(channel, "dead", "amq.fanout")
    properties = {"expiration": str(HOUR_MS), "message_id": "id", "priority": 3}
    headers = {"CC": ["copy"], "BCC": ["blind"], "own": 1}
    publish(channel, "key", b"m", exchange="amq.direct", headers=headers, **properties)
    reject_next(channel, "q")

    method, properties, body = get(channel, "dead")
    assert (method.exchange, method.routing_key, method.redelivered) == ("amq.fanout", "key", False)
    assert (body, properties.message_id, properties.priority) == (b"m", "id", 3)
    assert (properties.delivery_mode, properties.expiration) == (2, None)
    age = datetime.datetime.now(datetime.UTC) - properties.headers["x-death"][0].pop("time")
    assert abs(age.total_seconds()) < 30
    assert properties.headers == {
        "CC": ["copy"],
        "own": 1,
        "x-death": [
            {
                "count": 1,
                "reason": "rejected",
                "queue": "q",
                "exchange": "amq.direct",
                "routing-keys": ["key", "copy"],
                "original-expiration": str(HOUR_MS),
            }
        ],
        "x-first-death-exchange": "amq.direct",
        "x-first-death-queue": "q",
        "x-first-death-reason": "rejected",
        "x-last-death-exchange": "amq.direct",
        "x-last-death-queue": "q",
        "x-last-death-reason": "rejected",
    }


def test_multiple_nack_dead_letters_in_order(channel, queue_type):
    declare_with_dead_letters(channel, "q", queue_type)
    publish(channel, "q", *numbered(10))
    held = [get(channel, "q") for _ in range(10)]
    channel.basic_nack(held[-1].method.delivery_tag, multiple=True, requeue=False)
    assert bodies(take(channel, "dead", 10)) == numbered(10)


@pytest.mark.parametrize("key", ["new", ""])
def test_routing_key_replaces_the_key_and_the_cc_keys(channel, key):
    declare(channel, "q", dead_letter_exchange="amq.direct", dead_letter_routing_key=key)
    declare_bound(channel, "dead", "amq.direct", key)
    declare_bound(channel, "old", "amq.direct", "q")
    channel.queue_bind("old", "amq.direct", "copy")
    publish(channel, "q", b"m", headers={"CC": ["copy"]})
    reject_next(channel, "q")
    message = get(channel, "dead")
    assert (message.method.routing_key, header(message, "CC")) == (key, ["copy"])
    assert ready_count(channel, "old") == 0


def test_cc_keys_route_a_dead_letter(channel):
    declare(channel, "q", dead_letter_exchange="amq.direct")
    declare_bound(channel, "dead", "amq.direct", "copy")
    publish(channel, "q", b"m", headers={"CC": ["copy"]})
    reject_next(channel, "q")
    assert get(channel, "dead").method.routing_key == "q"


def test_retry_loop_counts_deaths_newest_first(channel, queue_type):
    declare(channel, "q", queue_type, dead_letter_exchange="", dead_letter_routing_key="wait")
    declare(channel, "wait", message_ttl=10, dead_letter_exchange="", dead_letter_routing_key="q")
    publish(channel, "q", b"m")
    for _ in range(3):
        reject_next(channel, "q")
    message = get(channel, "q")
    assert deaths(message) == [("wait", "expired", 3), ("q", "rejected", 3)]
    assert header(message, "x-first-death-queue") == "q"
    assert header(message, "x-last-death-queue") == "wait"


def test_republished_death_header_starts_again(channel):
    declare_with_dead_letters(channel, "q")
    headers = None
    for _ in range(2):
        publish(channel, "q", b"m", headers=headers)
        reject_next(channel, "q")
        [message] = take(channel, "dead", 1)
        headers = message.properties.headers
        assert deaths(message) == [("q", "rejected", 1)]


def test_only_the_looping_copy_is_dropped(channel, queue_type):
    declare(channel, "q", queue_type, message_ttl=10, dead_letter_exchange="amq.fanout")
    channel.queue_bind("q", "amq.fanout")
    declare_bound(channel, "dead", "amq.fanout")
    publish(channel, "q", b"m")
    assert deaths(get(channel, "dead")) == [("q", "expired", 1)]
    let_timers_run(channel, 100)
    assert (ready_count(channel, "q"), ready_count(channel, "dead")) == (0, 0)


def test_cycle_through_two_full_queues_ends(channel):
    declare(channel, "a", max_length=0, dead_letter_exchange="", dead_letter_routing_key="b")
    declare(channel, "b", max_length=0, dead_letter_exchange="amq.fanout")
    channel.queue_bind("a", "amq.fanout")
    declare_bound(channel, "dead", "amq.fanout")
    publish(channel, "a", b"m")
    assert deaths(get(channel, "dead")) == [("b", "maxlen", 1), ("a", "maxlen", 1)]
    let_timers_run(channel, 50)
    assert ready_count(channel, "dead") == 0


def test_dead_letter_gets_the_whole_ttl_of_its_new_queue(channel):
    declare_with_dead_letters(channel, "second", message_ttl=300)
    declare(channel, "first", dead_letter_exchange="", dead_letter_routing_key="second")
    started = time.monotonic()
    publish(channel, "first", b"m", expiration="200")
    assert deaths(get(channel, "dead")) == [("second", "expired", 1), ("first", "expired", 1)]
    assert time.monotonic() - started >= 0.49


@pytest.mark.parametrize(
    ("overflow", "kept"), [("drop-head", [b"3", b"4"]), ("reject-publish", [b"0", b"1"])]
)
def test_limit_of_the_target_holds(channel, overflow, kept):
    declare(channel, "q", max_length=0, dead_letter_exchange="amq.fanout")
    declare(channel, "small", max_length=2, overflow=overflow)
    channel.queue_bind("small", "amq.fanout")
    declare_bound(channel, "all", "amq.fanout")
    publish(channel, "q", *numbered(5))
    wait_until_ready(channel, "all", 5)
    let_timers_run(channel, 10)
    assert bodies(drain(channel, "small")) == kept


def test_missing_exchange_drops_silently(channel):
    declare(channel, "q", dead_letter_exchange="late")
    publish(channel, "q", b"lost", b"kept")
    reject_next(channel, "q")
    let_timers_run(channel, 10)
    channel.exchange_declare("late", "fanout")
    declare_bound(channel, "dead", "late")
    reject_next(channel, "q")
    assert get(channel, "dead").body == b"kept"


def test_purge_and_delete_dead_letter_nothing(channel, queue_type):
    declare_with_dead_letters(channel, "q", queue_type)
    publish(channel, "q", b"purged")
    assert channel.queue_purge("q").method.message_count == 1
    publish(channel, "q", b"deleted")
    channel.queue_delete("q")
    let_timers_run(channel, 10)
    assert ready_count(channel, "dead") == 0


def test_at_least_once_moves_each_message(channel):
    declare_with_dead_letters(channel, "q", "quorum", message_ttl=10, **AT_LEAST_ONCE)
    publish(channel, "q", *numbered(5))
    assert bodies(take(channel, "dead", 5)) == numbered(5)


# RabbitMQ keeps these messages too, but tries again only after three minutes.
@pytest.mark.leveret_only
def test_at_least_once_waits_for_room_in_the_target(channel):
    declare(channel, "small", max_length=1, overflow="reject-publish")
    route = {"dead_letter_exchange": "", "dead_letter_routing_key": "small"}
    declare(channel, "q", "quorum", message_ttl=0, **route, **AT_LEAST_ONCE)
    publish(channel, "q", *numbered(3))
    let_timers_run(channel, 50)
    assert ready_count(channel, "small") == 1
    assert bodies(take(channel, "small", 3)) == numbered(3)


@pytest.mark.leveret_only
@pytest.mark.parametrize("killed", [False, True])
def test_at_least_once_waits_for_a_route(broker, channel, killed):
    declare(channel, "q", "quorum", dead_letter_exchange="late", **AT_LEAST_ONCE)
    publish(channel, "q", b"m")
    reject_next(channel, "q")
    sync(channel)
    if killed:
        broker.restart(kill=True)
        channel = broker.channel()
    assert drain(channel, "q") == []
    channel.exchange_declare("late", "fanout")
    declare_bound(channel, "dead", "late")
    assert deaths(get(channel, "dead")) == [("q", "rejected", 1)]


def test_death_history_survives_a_kill(broker, channel, queue_type):
    declare(channel, "q", queue_type, dead_letter_exchange="")
    publish(channel, "q", b"m")
    reject_next(channel, "q")
    wait_until_ready(channel, "q", 1)
    sync(channel)
    broker.restart(kill=True)
    channel = broker.channel()
    assert deaths(reject_next(channel, "q")) == [("q", "rejected", 1)]
    assert deaths(get(channel, "q")) == [("q", "rejected", 2)]


@pytest.mark.leveret_only
def test_kill_leaves_each_message_in_exactly_one_queue(broker, channel, queue_type):
    sent = numbered(3000)
    declare_with_dead_letters(channel, "q", queue_type)
    publish_backlog(broker, "q", sent)

    def reject_some():
        for _ in range(10):
            reject_next(channel, "q")
        sync(channel)

    rounds = kill_during(broker, reject_some, rounds=10)
    channel = broker.channel(confirm=True)
    let_timers_run(channel, 50)
    dead, left = bodies(drain(channel, "dead")), bodies(drain(channel, "q"))
    assert len(dead) >= (rounds - 1) * 10
    assert dead + left == sent
