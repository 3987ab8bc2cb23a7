"""`leveret migrate`, with a second Leveret as the source."""

import subprocess

import pika
import pytest

from harness import (
    BINARY,
    HOST,
    PERSISTENT,
    Consumer,
    bodies,
    clean_environment,
    drain,
    get,
    numbered,
    publish_all,
    queue_exists,
    ready_count,
    wait_for,
    wait_until_ready,
)
from management.client import Api
from moving.relay import stalling_relay
from operations.tools import port, run

QUORUM = {"x-queue-type": "quorum"}
STREAM = {"x-queue-type": "stream"}


class Move:
    """Two brokers, with a channel to each."""

    def __init__(self, source, target):
        self.brokers = self.source, self.target = source, target
        self.old, self.new = source.channel(), target.channel()
        url = f"http://guest:guest@{HOST}:{port(source, 'http')}"
        self.command = [BINARY, "migrate", "--from", url, "--data-dir", target.data_dir]

    def fill(self, queue, contents, **options):
        self.old.queue_declare(queue, **{"durable": True} | options)
        publish_all(self.old, queue, contents)
        wait_until_ready(self.old, queue, len(contents))

    def __call__(self, *flags, status=0):
        result = run(*self.command, *flags)
        assert result.returncode == status, result
        return result.stdout + result.stderr

    def kill_once_begun(self, queue):
        Api(self.target).do("POST", "definitions", Api(self.source).get("definitions"))
        with (
            stalling_relay(self.source.port, 200_000) as relay,
            subprocess.Popen(
                [*self.command, "--from-amqp", relay], env=clean_environment()
            ) as process,
        ):
            try:
                wait_for(lambda: ready_count(self.new, queue))
            finally:
                process.kill()
        wait_for(lambda: all(len(Api(end).get("connections")) == 1 for end in self.brokers))


@pytest.fixture
def move(start_broker):
    return Move(start_broker(), start_broker())


def read_stream(broker, name):
    channel = broker.channel()
    channel.basic_qos(prefetch_count=60_000)
    consumer = Consumer(channel, name, arguments={"x-stream-offset": "first"})
    return consumer.wait(ready_count(channel, name))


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
    move.old.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "direct"})
    before = Api(move.target).get("definitions")

    report = move("--dry-run")
    for words in ("messages: 2", "TTL of 600000 ms", '"private"', "still delaying"):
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

    # This limit shows only once the queue exists at the target.
    move.new.queue_delete("orders")
    Api(move.target).put("policies/%2F/cap", {"pattern": "", "definition": {"max-length": 3}})
    assert "reached its length limit" in move(status=1)
    assert bodies(drain(move.new, "orders")) == numbered(3)
    move()
    assert bodies(drain(move.new, "orders")) == numbered(3, 5)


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
    arrived = Consumer(move.new, "orders").wait(ready_count(move.new, "orders"))
    assert list(dict.fromkeys(bodies(arrived))) == numbered(5000)
    assert all(message.properties.headers is None for message in arrived)


def test_a_stream_is_copied_exactly_once_across_runs(move):
    move.fill("events", numbered(5000), arguments=STREAM)
    move.kill_once_begun("events")
    assert ready_count(move.new, "events") < 5000
    publish_all(move.old, "events", numbered(5000, 5005))
    wait_until_ready(move.old, "events", 5005)
    move()
    assert "copied 0" in move()
    assert bodies(read_stream(move.target, "events")) == numbered(5005)
    assert ready_count(move.old, "events") == 5005


def test_a_wrong_password_is_named_and_not_repeated(move):
    move.command[3] = move.command[3].replace(":guest@", ":hunter2@")
    complaint = move(status=1)
    assert "the source" in complaint
    assert "hunter2" not in complaint


@pytest.mark.parametrize("key", ["dedup-window", "message-ttl", "expires"])
def test_nothing_moves_to_a_queue_that_would_drop_it(move, key):
    move.fill("orders", [b"1", b"2"])
    Api(move.target).put("policies/%2F/lossy", {"pattern": "", "definition": {key: 60_000}})
    assert f"{key} at the target" in move(status=1)
    # Now that the queue exists there, the survey sees it too.
    assert "Stands in the way" in move("--dry-run", status=1)
    assert ready_count(move.old, "orders") == 2
