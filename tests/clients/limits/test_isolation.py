"""What one client or vhost does leaves the others alone."""

import re
from pathlib import Path

import pytest
from pika import spec

from support.errors import channel_error
from support.messages import Consumer, bodies, drain, get, numbered, publish_all
from support.queues import queue_exists, ready_count, wait_until_deleted
from support.waiting import wait_for
from support.wire import Wire, method_frame, publish_start


def resident_mib(broker):
    status = Path(f"/proc/{broker.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s+(\d+) kB", status)[1]) / 1024


def test_vhosts_share_nothing(start_broker):
    broker = start_broker('vhosts = ["staging"]')
    production = broker.channel(confirm=True)
    staging = broker.connect(virtual_host="staging").channel()
    staging.confirm_delivery()
    for channel in (production, staging):
        channel.queue_declare("orders", durable=True)
    production.queue_bind("orders", "amq.topic", "#")
    production.queue_declare("private")
    production.exchange_declare("events")

    staging.basic_publish("amq.topic", "k", b"unrouted")
    publish_all(staging, "orders", [b"staging"])
    publish_all(production, "orders", [b"production"])
    assert not queue_exists(staging.connection, "private")
    with channel_error(404, "no exchange 'events' in vhost 'staging'"):
        staging.exchange_declare("events", passive=True)

    broker.restart(kill=True)
    assert bodies(drain(broker.channel(), "orders")) == [b"production"]
    staging = broker.connect(virtual_host="staging").channel()
    assert bodies(drain(staging, "orders")) == [b"staging"]


def test_consumer_that_never_reads_holds_up_nobody(broker, channel, queue, wire):
    channel.queue_declare("stuck")
    for name in (queue, "stuck"):
        channel.queue_bind(name, "amq.fanout")
    wire.call(spec.Basic.Consume(queue="stuck", no_ack=True))
    publisher = broker.channel(confirm=True)
    for body in numbered(200):
        publisher.basic_publish("amq.fanout", "", body.ljust(200_000))
        assert get(channel, queue, auto_ack=True).body.strip() == body


@pytest.mark.leveret_only
def test_consumer_that_never_reads_leaves_the_backlog_in_its_queue(broker, queue, wire):
    wire.call(spec.Basic.Consume(queue=queue, no_ack=True))
    publisher = broker.channel(confirm=True)
    for _ in range(200):
        publisher.basic_publish("", queue, bytes(250_000))
    assert ready_count(publisher, queue) > 100


def test_queue_deleted_during_delivery(broker, channel, queue, wire):
    publish_all(channel, queue, numbered(2000))
    wire.call(spec.Basic.Qos(prefetch_count=50))
    wire.call(spec.Basic.Consume(queue=queue))
    received = []
    while isinstance(method := wire.read_method(), spec.Basic.Deliver):
        received.append(wire.read_content()[1])
        wire.send(spec.Basic.Ack(method.delivery_tag))
        if len(received) == 100:
            channel.queue_delete(queue)
    assert isinstance(method, spec.Basic.Cancel)
    assert received == numbered(len(received))
    wire.call(spec.Queue.Declare(queue=queue))


def test_ack_on_a_closing_channel_is_ignored(channel, queue, wire):
    publish_all(channel, queue, [b"held"])
    wire.call(spec.Channel.Open(), 2)
    wire.call(spec.Basic.Consume(queue=queue))
    wire.read_delivery()
    wire.send(spec.Queue.Declare(queue="missing", passive=True))
    wire.expect_channel_close(404)
    wire.write(method_frame(spec.Basic.Ack(1)), method_frame(spec.Channel.CloseOk()))
    wire.call(spec.Basic.Consume(queue=queue), 2)
    message = wire.read_delivery()
    assert (message.body, message.method.redelivered) == (b"held", True)


@pytest.mark.parametrize("removal", [spec.Queue.Purge, spec.Queue.Delete])
def test_removing_a_deep_queue_holds_up_nobody(channel, queue, wire, removal):
    depth = 200_000
    wire.call(spec.Queue.Declare(queue="deep", durable=True))
    wire.write(publish_start("deep", 0) * depth)
    wait_for(lambda: ready_count(channel, "deep") == depth, timeout=30)
    consumer = Consumer(channel, queue)
    wire.send(removal(queue="deep"))
    publish_all(channel, queue, [b"meanwhile"])
    assert bodies(consumer.wait(1)) == [b"meanwhile"]
    assert wire.read_method().message_count == depth


@pytest.mark.leveret_only
def test_churn_leaves_no_queues_bindings_or_memory_behind(broker, channel):
    channel.exchange_declare("events", "topic")

    def churn(rounds):
        for number in rounds:
            names = (f"exclusive-{number}", f"automatic-{number}")
            with Wire(broker) as wire:
                wire.open()
                wire.call(spec.Queue.Declare(queue=names[0], exclusive=True))
                wire.call(spec.Queue.Declare(queue=names[1], auto_delete=True))
                for name in names:
                    # Each pattern adds over 100 trie nodes of its own.
                    key = f"{name}.{'w.' * 110}#"
                    wire.call(spec.Queue.Bind(queue=name, exchange="events", routing_key=key))
                wire.call(spec.Basic.Consume(queue=names[1]))
        for name in names:
            wait_until_deleted(channel.connection, name)

    churn(range(200))
    warm = resident_mib(broker)
    churn(range(200, 1200))
    wait_for(lambda: resident_mib(broker) < warm + 8)
    channel.exchange_delete("events", if_unused=True)
