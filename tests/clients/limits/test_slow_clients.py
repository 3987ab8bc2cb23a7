"""Clients that stop reading cost little, and do not last for ever."""

import pytest
from pika import spec

from support.messages import MIB
from support.waiting import wait_for
from support.wire import HEARTBEAT, frame, method_frame, publish_start

pytestmark = pytest.mark.leveret_only


def counts(channel, queue):
    declared = channel.queue_declare(queue, passive=True).method
    return declared.message_count, declared.consumer_count


def fill(channel, queue, count, size):
    for _ in range(count):
        channel.basic_publish("", queue, bytes(size))
    wait_for(lambda: counts(channel, queue)[0] == count)


def test_cancelling_other_consumers_earns_no_more_deliveries(broker, dial, channel, queue):
    fill(channel, queue, 100, MIB)
    channel.queue_declare("other")
    wire = dial(broker).open()
    wire.send(spec.Basic.Consume(queue=queue, no_ack=True))
    for _ in range(100):
        wire.send(spec.Basic.Consume(queue="other", consumer_tag="t"))
        wire.send(spec.Basic.Cancel(consumer_tag="t"))
        wire.send(spec.Basic.Qos(global_qos=True))
    wire.send(spec.Basic.Consume(queue="other"))
    wire.publish("other", b"last")
    wire.send(spec.Queue.Declare(queue="done"))

    wait_for(lambda: channel.queue_declare("done") and counts(channel, "other")[1] == 1)
    assert counts(channel, queue)[0] >= 80


def test_frozen_client_with_unread_replies_is_dropped(broker, dial, channel, queue):
    fill(channel, queue, 1, 16 * MIB)
    wire = dial(broker).open(heartbeat=1)
    wire.send(spec.Basic.Get(queue=queue))
    wait_for(lambda: counts(channel, queue)[0] == 0)
    wire.write(frame(HEARTBEAT, 0))
    wait_for(lambda: counts(channel, queue)[0] == 1)
    wait_for(lambda: "missed heartbeats" in broker.log)


def test_close_behind_a_large_reply_and_a_bad_publish_is_answered(broker, dial, channel, queue):
    fill(channel, queue, 1, 16 * MIB)
    wire = dial(broker).open()
    wire.write(
        method_frame(spec.Basic.Get(queue=queue)),
        publish_start("key", 0, exchange="missing"),
        method_frame(spec.Channel.Close(200, "", 0, 0)),
    )
    wire.expect(spec.Basic.GetOk)
    wire.read_content()
    assert wire.expect(spec.Channel.Close).reply_code == 404
    wire.expect(spec.Channel.CloseOk)
