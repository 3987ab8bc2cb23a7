"""An alarm holds publishers and nobody else."""

import pytest
from pika import spec

from support.broker import DISK_ALARM, MEMORY_ALARM
from support.commands import Ctl
from support.messages import Consumer, bodies, drain, get, numbered, publish_all
from support.queues import ready_count
from support.waiting import pump_until, wait_for

ALARMS = {"disk": DISK_ALARM, "memory": MEMORY_ALARM}
RELIEF = {"disk": ["set_disk_free_limit", "1MB"], "memory": ["set_vm_memory_high_watermark", "0.6"]}


@pytest.fixture(params=ALARMS)
def resource(request):
    return request.param


@pytest.fixture
def broker(start_broker, resource):
    """A broker whose alarm is raised, with ten messages in the queue `backlog`."""
    broker = start_broker()
    channel = broker.channel(confirm=True)
    channel.queue_declare("backlog", durable=True)
    publish_all(channel, "backlog", numbered(10))
    channel.connection.close()
    broker.config = ALARMS[resource]
    broker.restart()
    return broker


def test_publisher_is_told_why_it_is_blocked(channel, resource):
    reasons = []
    channel.connection.add_on_connection_blocked_callback(
        lambda _, frame: reasons.append(frame.method.reason)
    )
    channel.basic_publish("", "backlog", b"held")
    assert resource in pump_until(channel.connection, lambda: reasons)[0]


def test_held_publisher_goes_on_when_the_alarm_clears(broker, channel, wire, resource):
    wire.publish("backlog", b"held")
    wire.expect(spec.Connection.Blocked, 0)
    Ctl(broker)(*RELIEF[resource])
    wire.expect(spec.Connection.Unblocked, 0)
    wait_for(lambda: ready_count(channel, "backlog") == 11)


def test_consumers_drain_while_a_publisher_is_held(broker, channel, wire):
    # A broker may take the message that reveals a publisher, so that one goes nowhere.
    wire.publish("nowhere", b"")
    wire.expect(spec.Connection.Blocked, 0)
    wire.publish("backlog", b"held")

    channel.basic_ack(get(channel, "backlog").method.delivery_tag)
    channel.basic_qos(prefetch_count=1)
    consumer = Consumer(channel, "backlog")
    for count in range(1, 10):
        channel.basic_ack(consumer.wait(count)[-1].method.delivery_tag)
    assert ready_count(channel, "backlog") == 0
    channel.connection.close()
    assert bodies(consumer.messages) == numbered(1, 10)

    broker.config = None
    broker.restart()
    assert drain(broker.channel(), "backlog") == []
