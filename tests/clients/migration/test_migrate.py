"""`leveret migrate`, with a second Leveret as the source."""

import signal
import time

import pika
import pytest

from migration.move import QUORUM, STREAM, Move, read_stream
from migration.relay import stalling_relay
from support.api import Api
from support.broker import HOST
from support.messages import PERSISTENT, Consumer, bodies, drain, get, numbered, publish_all
from support.queues import queue_exists, ready_count, wait_until_ready
from support.waiting import DEADLINE_SECONDS

pytestmark = pytest.mark.leveret_only


def test_definitions_and_messages_arrive_and_survive_a_kill(move):
    Api(move.source).put("vhosts/eu%20west")
    Api(move.source).add_user("shop", vhost="eu west")
    far = Api(move.source).connect_as("shop", virtual_host="eu west").channel()
    far.confirm_delivery()
    far.queue_declare("a/b", durable=True)
    far.basic_publish("", "a/b", b"signed", pika.BasicProperties(user_id="shop", delivery_mode=2))
    move.fill("classic", numbered(2500))
    move.fill("quorum", [*numbered(10), b"", b"large" * 100_000], arguments=QUORUM)
    move.fill("single", numbered(3), arguments={"x-single-active-consumer": True})

    assert "Messages taken over: 2516" in move()
    move.target.restart(kill=True)
    new = move.target.channel()
    assert bodies(Consumer(new, "classic").wait(2500)) == numbered(2500)
    assert bodies(drain(new, "quorum")) == [*numbered(10), b"", b"large" * 100_000]
    assert bodies(drain(new, "single")) == numbered(3)
    far = Api(move.target).connect_as("shop", virtual_host="eu west").channel()
    assert get(far, "a/b").properties.user_id == "shop"
    assert [ready_count(move.old, name) for name in ("classic", "quorum", "single")] == [0, 0, 0]
    assert [user["name"] for user in Api(move.target).get("users")] == ["guest", "shop"]
    assert "Messages taken over: 0" in move()


def test_properties_and_routing_keys_are_kept_and_cc_makes_no_copies(move):
    for queue in ("first", "second"):
        move.old.queue_declare(queue, durable=True)
    move.old.queue_bind("first", "amq.topic", "order.#")
    headers = {"z": 1, "CC": ["second"], "a": {"nested": [True, None]}}
    properties = pika.BasicProperties(
        headers=headers, expiration="600000", timestamp=7, message_id="m", priority=3
    )
    move.old.confirm_delivery()
    move.old.basic_publish("", "first", b"copied", properties)
    move.old.basic_publish("amq.topic", "order.paid", b"routed", PERSISTENT)
    move.old.basic_publish("", "first", b"straight", PERSISTENT)

    move()
    first = drain(move.new, "first")
    assert [(got.method.exchange, got.method.routing_key, got.body) for got in first] == [
        ("leveret.moved", "first", b"copied"),
        ("leveret.moved", "order.paid", b"routed"),
        ("", "first", b"straight"),
    ]
    assert first[0].properties.encode() == properties.encode()
    assert bodies(drain(move.new, "second")) == [b"copied"]
    assert "leveret.moved" not in [found["name"] for found in Api(move.target).get("exchanges")]


def test_priorities_keep_their_order(move):
    move.old.queue_declare("jobs", durable=True, arguments={"x-max-priority": 2})
    move.old.confirm_delivery()
    for number in range(6):
        move.old.basic_publish("", "jobs", str(number), pika.BasicProperties(priority=number % 2))
    move()
    assert b"".join(bodies(drain(move.new, "jobs"))) == b"135024"


def test_a_dry_run_reports_and_changes_nothing(move):
    move.fill("short-lived", numbered(2), arguments={"x-message-ttl": 600_000})
    move.old.queue_declare("private", exclusive=True)
    before = Api(move.target).get("definitions")

    report = move("--dry-run")
    for words in ("messages: 2", "TTL of 600000 ms", '"private"'):
        assert words in report
    assert Api(move.target).get("definitions") == before
    assert ready_count(move.old, "short-lived") == 2


def test_a_consumer_at_the_source_stops_the_run_unless_its_queue_is_excepted(move):
    move.fill("idle", numbered(2))
    move.fill("busy", [])
    Consumer(move.old, "busy")
    assert '"busy" in "/" has consumers' in move(status=1)
    assert not queue_exists(move.new.connection, "idle")
    move("--except", "busy")
    assert ready_count(move.new, "idle") == 2


def test_a_broker_is_not_moved_into_itself(move):
    move.fill("orders", numbered(2))
    assert "not the broker that --from names" in move(
        "--from-amqp", f"{HOST}:{move.target.port}", status=1
    )
    assert "the same broker" in Move(move.source, move.source)(status=1)


def test_a_length_limit_at_the_target_drops_nothing(move):
    move.fill("orders", numbered(5))
    move.new.queue_declare("orders", durable=True, arguments={"x-max-length": 3})
    assert "would pass its length limit" in move(status=1)


def test_a_queue_that_fills_up_at_the_target_meanwhile_drops_nothing(move):
    move.fill("orders", numbered(5000), arguments={"x-max-length": 5000})
    with (
        stalling_relay(move.source.port, 200_000) as relay,
        move.begun("orders", "--from-amqp", relay.address) as process,
    ):
        publish_all(move.target.channel(confirm=True), "orders", [b"newcomer"] * 3)
        relay.resumed.set()
        assert "reached its length limit" in process.communicate(timeout=DEADLINE_SECONDS)[0]
    arrived = bodies(Consumer(move.new, "orders").wait(5000))
    assert [body for body in arrived if body != b"newcomer"] == numbered(4997)
    assert bodies(drain(move.old, "orders")) == numbered(4997, 5000)


def test_a_message_that_is_too_large_stays_and_so_does_its_auto_delete_queue(start_broker):
    move = Move(start_broker(), start_broker('[limits]\nmax_message_size = "1KiB"'))
    contents = [b"small", b"x" * 2000]
    move.fill("a", contents, auto_delete=True)
    move.fill("b", numbered(2))
    assert "larger than configured max size" in move(status=1)
    assert (ready_count(move.new, "a"), ready_count(move.new, "b")) == (0, 2)
    assert bodies(drain(move.old, "a")) == contents


def test_a_target_that_is_out_of_disk_stops_the_run(start_broker):
    move = Move(start_broker(), start_broker('[limits]\ndisk_free_limit = "1000TB"'))
    move.fill("orders", numbered(2))
    assert "disk alarm" in move(status=1)


def test_a_killed_run_loses_nothing(move):
    move.fill("orders", numbered(5000), arguments=QUORUM)
    move.kill_once_begun("orders")
    assert ready_count(move.old, "orders") > 0
    move()
    count = ready_count(move.new, "orders")
    arrived = Consumer(move.new, "orders").wait(count)
    assert list(dict.fromkeys(bodies(arrived))) == numbered(5000)
    assert all(message.properties.headers is None for message in arrived)
    assert move.target_users() == ["guest"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_doubles_nothing_and_leaves_no_user(move, number):
    move.fill("orders", numbered(8000), arguments=QUORUM)
    with (
        stalling_relay(move.source.port, 200_000) as relay,
        move.begun("orders", "--from-amqp", relay.address) as process,
    ):
        process.send_signal(number)
        relay.resumed.set()
        assert "interrupted" in process.communicate(timeout=DEADLINE_SECONDS)[0]
    assert (process.returncode, move.target_users()) == (1, ["guest"])
    next_message = get(move.old, "orders")
    assert not next_message.method.redelivered
    move.old.close()

    move()
    assert ready_count(move.new, "orders") == 8000
    assert bodies(Consumer(move.new, "orders").wait(8000)) == numbered(8000)


def test_a_run_that_is_stuck_ends_on_ctrl_c_and_leaves_no_user(move):
    move.fill("orders", numbered(5000))
    with (
        stalling_relay(move.source.port, 200_000) as relay,
        move.begun("orders", "--from-amqp", relay.address) as process,
    ):
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGTERM)
        assert process.wait(DEADLINE_SECONDS) == 1
    assert move.target_users() == ["guest"]


def test_what_happens_at_the_source_meanwhile_is_not_called_done(move):
    move.fill("a", numbered(5000))
    move.fill("b", [])
    with (
        stalling_relay(move.source.port, 200_000) as relay,
        move.begun("a", "--from-amqp", relay.address) as process,
    ):
        publish_all(move.old, "b", [b"held"])
        get(move.old, "b")
        move.fill("c", [b"new"])
        relay.resumed.set()
        output = process.communicate(timeout=DEADLINE_SECONDS)[0]
    assert (process.returncode, "Done" in output) == (1, False)
    assert "1 unacknowledged message" in output
    assert "declared during the run" in output


def test_a_queue_does_not_expire_during_a_long_run(move):
    move.fill("b", numbered(5000))
    for name in ("a", "c"):
        move.fill(name, [b"kept"], arguments={"x-expires": 2000})
    with (
        stalling_relay(move.source.port, 200_000) as relay,
        move.begun("b", "--from-amqp", relay.address) as process,
    ):
        time.sleep(2.5)  # That nothing happens in this time is what is being tested.
        relay.resumed.set()
        assert process.wait(DEADLINE_SECONDS) == 0
    assert [ready_count(move.new, name) for name in ("a", "c")] == [1, 1]


def test_a_stream_is_copied_exactly_once_across_runs(move):
    move.fill("events", numbered(5000), arguments=STREAM)
    move.kill_once_begun("events", spared=1)  # The survey reads it first.
    assert ready_count(move.new, "events") < 5000
    publish_all(move.old, "events", numbered(5000, 5005))
    wait_until_ready(move.old, "events", 5005)
    move()
    assert "copied 0" in move()
    assert bodies(read_stream(move.target, "events")) == numbered(5005)
    assert ready_count(move.old, "events") == 5005


def test_a_stream_that_was_begun_again_is_not_taken_for_copied(move):
    move.fill("events", numbered(5), arguments=STREAM)
    move()
    move.old.queue_delete("events")
    move.fill("events", numbered(2), arguments=STREAM)
    assert "shorter than what was copied before" in move(status=1)


def test_a_wrong_password_is_named_and_not_repeated(move):
    move.url = move.url.replace(":guest@", ":hunter2@")
    complaint = move(status=1)
    assert "the source" in complaint
    assert "hunter2" not in complaint


@pytest.mark.parametrize("key", ["dedup-window", "message-ttl", "expires"])
def test_nothing_moves_to_a_queue_that_would_drop_it(move, key):
    move.fill("orders", [b"1", b"2"])
    Api(move.target).put("policies/%2F/lossy", {"pattern": "", "definition": {key: 60_000}})
    assert f"{key} at the target" in move.refused()
    assert ready_count(move.old, "orders") == 2
