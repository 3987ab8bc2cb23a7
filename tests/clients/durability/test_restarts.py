"""What a restart keeps, and what it must not bring back."""

import random

import pika
import pika.exceptions
import pytest
from pika import spec

from support.errors import channel_error
from support.messages import PERSISTENT, Consumer, bodies, drain, get, numbered, publish_all
from support.queues import queue_exists, wait_until_ready
from support.wire import PERSISTENT_PROPERTIES

pytestmark = [pytest.mark.confirms, pytest.mark.leveret_only]


either_stop = pytest.mark.parametrize("kill", [False, True], ids=["SIGTERM", "SIGKILL"])


def restarted(broker, kill):
    broker.restart(kill)
    return broker.channel(confirm=True)


@either_stop
def test_durable_definitions_survive(broker, channel, queue, kill):
    channel.exchange_declare("inner", "direct", durable=True, internal=True, auto_delete=True)
    for kind in ("direct", "fanout", "topic"):
        channel.exchange_declare(kind, kind, durable=True)
        for exchange in (kind, f"amq.{kind}"):
            channel.queue_bind(queue, exchange, "k", {"note": kind})

    channel = restarted(broker, kill)
    for kind in ("direct", "fanout", "topic"):
        for exchange in (kind, f"amq.{kind}"):
            channel.basic_publish(exchange, "k", b"", mandatory=True)
            channel.queue_unbind(queue, exchange, "k", {"note": kind})
            channel.basic_publish(exchange, "k", b"")
    assert len(drain(channel, queue)) == 6
    channel.exchange_declare("inner", "direct", durable=True, internal=True, auto_delete=True)
    with channel_error(406):
        channel.exchange_declare("inner", "direct", durable=True)


@either_stop
def test_transient_queues_and_messages_do_not_survive(broker, channel, queue, kill):
    channel.exchange_declare("transient", "fanout")
    channel.queue_bind(queue, "transient")  # Recovery must cope with this binding.
    channel.queue_declare("transient")
    channel.queue_bind("transient", "amq.fanout")
    channel.queue_declare("exclusive", durable=True, exclusive=True)
    publish_all(channel, "transient", [b"in a transient queue"])
    channel.basic_publish("", queue, b"transient")
    publish_all(channel, queue, [b"persistent"])

    channel = restarted(broker, kill)
    assert not queue_exists(channel.connection, "transient")
    assert not queue_exists(channel.connection, "exclusive")
    assert bodies(drain(channel, queue)) == [b"persistent"]


@either_stop
def test_messages_survive_whole_in_every_queue(broker, channel, kill):
    properties = pika.BasicProperties(delivery_mode=2, message_id="m", headers={"a": [1, "b"]})
    contents = [random.Random(size).randbytes(size) for size in (0, 1, 4096, 300_000, 16 << 20)]
    for queue in "abc":
        channel.queue_declare(queue, durable=True)
        channel.queue_bind(queue, "amq.topic", "#")
    for body in contents:
        channel.basic_publish("amq.topic", "item.price", body, properties)
    channel.queue_delete("a")

    channel = restarted(broker, kill)
    for queue in "bc":
        messages = drain(channel, queue)
        assert bodies(messages) == contents
        for method, kept, _ in messages:
            assert (method.exchange, method.routing_key) == ("amq.topic", "item.price")
            assert vars(kept) == vars(properties)


def test_batches_from_successive_runs_are_all_kept(broker, channel, queue):
    for run, kill in enumerate([True, False, True, True]):
        publish_all(channel, queue, numbered(20 * run, 20 * run + 20))
        channel = restarted(broker, kill)
    assert bodies(drain(channel, queue)) == numbered(80)


@either_stop
def test_nothing_that_was_removed_returns(broker, channel, kill):
    for queue in ("acked", "purged", "deleted", "gone"):
        channel.queue_declare(queue, durable=True)
        channel.queue_bind(queue, "amq.direct", queue)
        publish_all(channel, queue, numbered(10))
    for number in range(10):
        message = get(channel, "acked")
        if number % 2 == 0:
            channel.basic_ack(message.method.delivery_tag)
    channel.exchange_declare("gone", durable=True)
    channel.exchange_delete("gone")
    channel.queue_unbind("acked", "amq.direct", "acked")
    channel.queue_purge("purged")
    channel.queue_delete("gone")
    channel.queue_delete("deleted")
    channel.queue_declare("deleted", durable=True)
    # There is one journal, so the sync behind these confirms covers the acks as well.
    for queue in ("purged", "deleted"):
        publish_all(channel, queue, [b"new"])

    broker.restart(kill)
    channel = restarted(broker, kill)
    for queue in ("acked", "deleted"):
        channel.basic_publish("amq.direct", queue, b"through a removed binding")
    assert bodies(drain(channel, "acked")) == numbered(1, 10, 2)
    assert bodies(drain(channel, "purged")) == [b"new"]
    assert bodies(drain(channel, "deleted")) == [b"new"]
    assert not queue_exists(channel.connection, "gone")
    with channel_error(404):
        channel.exchange_declare("gone", passive=True)


def test_clean_stop_keeps_every_kind_of_settlement(broker, channel, queue):
    publish_all(channel, queue, numbered(6))
    get(channel, queue, auto_ack=True)
    channel.basic_ack(get(channel, queue).method.delivery_tag)
    channel.basic_reject(get(channel, queue).method.delivery_tag, requeue=False)
    Consumer(channel, queue, auto_ack=True).wait(3)
    assert drain(restarted(broker, kill=False), queue) == []


def test_acks_reach_the_disk_within_a_second(broker, channel, queue):
    publish_all(channel, queue, numbered(3))
    channel.basic_ack(get(channel, queue).method.delivery_tag)
    # The promise is about time, and any request that showed the sync would also cause one.
    channel.connection.sleep(1.5)
    assert bodies(drain(restarted(broker, kill=True), queue)) == numbered(1, 3)


@either_stop
def test_delivered_messages_return_flagged(broker, channel, queue, kill):
    publish_all(channel, queue, numbered(4))
    get(channel, queue)
    channel.basic_reject(get(channel, queue).method.delivery_tag)
    wait_until_ready(channel, queue, 3)

    broker.restart(kill)
    messages = drain(restarted(broker, kill=False), queue)
    assert bodies(messages) == numbered(4)
    flags = [message.method.redelivered for message in messages]
    # A crash may also flag the few that were next in line.
    assert flags[:2] == [True, True]
    assert kill or flags[2:] == [False, False]


def test_a_crash_does_not_flag_a_whole_backlog(broker, channel, queue):
    publish_all(channel, queue, numbered(200))
    get(channel, queue)
    flags = [message.method.redelivered for message in drain(restarted(broker, kill=True), queue)]
    assert flags[0]
    assert flags[40:] == [False] * 160


def test_sigterm_closes_clients_and_flushes_unconfirmed_messages(broker, channel, queue, wire):
    for body in numbered(100):
        wire.publish(queue, body, PERSISTENT_PROPERTIES)
    wait_until_ready(channel, queue, 100)
    broker.stop()
    assert wire.expect_connection_close(320).reply_text.startswith("CONNECTION_FORCED")
    assert bodies(drain(restarted(broker, kill=False), queue)) == numbered(100)


def test_sigterm_is_not_held_up_by_stuck_clients(broker, channel, queue, dial):
    dial(broker)
    dial(broker).open().call(spec.Basic.Consume(queue=queue))
    publish_all(channel, queue, [bytes(500_000)] * 40)
    wait_until_ready(restarted(broker, kill=False), queue, 40)


def test_kill_under_load_loses_nothing_confirmed(broker, queue, dial):
    generator = random.Random(1)
    for _ in range(4):
        sent = [body.ljust(generator.randrange(2000)) for body in numbered(1500)]
        wire = dial(broker).open()
        wire.call(spec.Confirm.Select())
        for body in sent:
            wire.publish(queue, body, PERSISTENT_PROPERTIES)
        confirmed, enough = 0, generator.randrange(1, len(sent))
        while confirmed < enough:
            confirmed = max(confirmed, wire.expect(spec.Basic.Ack).delivery_tag)

        channel = restarted(broker, kill=True)
        kept = bodies(drain(channel, queue))
        assert len(kept) >= confirmed
        assert kept == sent[: len(kept)]
        channel.queue_delete(queue)
        channel.queue_declare(queue, durable=True)


def test_bodies_that_look_like_journal_records_are_only_bodies(broker, channel, queue):
    publish_all(channel, queue, [b"marker"] * 5)
    files = [path.read_bytes() for path in broker.data_dir.rglob("*") if path.is_file()]
    stored = next(content for content in files if b"marker" in content)
    lookalike = stored[: stored.rindex(b"marker") + 4096][-100_000:]
    channel.queue_purge(queue)
    for _ in range(10):
        publish_all(channel, queue, [b"acked", lookalike])
    for _ in range(20):
        if (message := get(channel, queue)).body == b"acked":
            channel.basic_ack(message.method.delivery_tag)
    publish_all(channel, queue, [b"last"])

    broker.restart(kill=True)
    assert bodies(drain(restarted(broker, kill=True), queue)) == [lookalike] * 10 + [b"last"]


def test_names_never_become_paths(broker, channel):
    names = ["../outside", "a/b", ".", "é" * 127, "Case", "case"]
    for name in names:
        channel.queue_declare(name, durable=True)
        channel.basic_publish("", name, name.encode(), PERSISTENT)
    channel = restarted(broker, kill=False)
    assert [get(channel, name).body.decode() for name in names] == names
    assert not list(broker.directory.rglob("*outside*"))


@pytest.mark.leveret_only
def test_name_with_a_nul_is_refused(channel):
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match=r"502.*NUL"):
        channel.queue_declare("nul\0", durable=True)
