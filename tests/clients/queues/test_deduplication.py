"""`x-dedup-window`: a queue takes each id once."""

import time

import pytest

from support.broker import kill_during
from support.messages import bodies, drain, publish, sync
from support.queues import declare, ready_count
from support.waiting import HOUR_MS, wait_for

pytestmark = [pytest.mark.confirms, pytest.mark.leveret_only]


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_a_duplicate_is_confirmed_and_not_queued(channel, queue_type):
    declare(channel, "payments", queue_type, dedup_window=HOUR_MS)
    publish(channel, "payments", "first", "again", message_id="p1", mandatory=True)
    publish(channel, "payments", "other", message_id="p2")
    assert bodies(drain(channel, "payments")) == [b"first", b"other"]
    channel.queue_purge("payments")
    publish(channel, "payments", "after it was consumed", message_id="p1")
    assert ready_count(channel, "payments") == 0


def test_the_id_can_be_a_header(channel):
    declare(channel, "payments", dedup_window=HOUR_MS, dedup_header="key")
    for body, key in [("a", "k"), ("b", "k"), ("c", 7), ("d", 7), ("e", "7")]:
        publish(channel, "payments", body, message_id="ignored", headers={"key": key})
    publish(channel, "payments", "f", "g", message_id="ignored")
    assert b"".join(bodies(drain(channel, "payments"))) == b"acefg"


def test_a_message_with_no_id_is_never_a_duplicate(channel):
    declare(channel, "payments", dedup_window=HOUR_MS)
    publish(channel, "payments", "same", "same")
    publish(channel, "payments", "same", "same", message_id="")
    assert ready_count(channel, "payments") == 4


def test_each_queue_remembers_for_itself(channel):
    declare(channel, "payments", dedup_window=HOUR_MS)
    declare(channel, "audit")
    for queue in ("payments", "audit"):
        channel.queue_bind(queue, "amq.fanout")
    publish(channel, "", "first", "again", exchange="amq.fanout", message_id="p1")
    assert (ready_count(channel, "payments"), ready_count(channel, "audit")) == (1, 2)


@pytest.mark.parametrize("kill", [False, True])
def test_an_id_is_forgotten_after_its_window_and_not_before(broker, channel, kill):
    declare(channel, "payments", dedup_window=700)
    started = time.monotonic()
    publish(channel, "payments", "first", message_id="p1")
    if kill:
        broker.restart(kill=True)
        channel = broker.channel(confirm=True)

    def is_taken_again():
        publish(channel, "payments", "again", message_id="p1")
        return ready_count(channel, "payments") == 2

    wait_for(is_taken_again)
    assert time.monotonic() - started >= 0.7


@pytest.mark.parametrize("kill", [False, True])
def test_an_id_outlives_its_message_and_a_restart(broker, channel, kill):
    declare(channel, "payments", dedup_window=HOUR_MS)
    publish(channel, "payments", "first", message_id="p1")
    drain(channel, "payments")
    sync(channel)
    broker.restart(kill)
    channel = broker.channel(confirm=True)
    publish(channel, "payments", "again", message_id="p1")
    assert ready_count(channel, "payments") == 0


def test_sending_everything_again_after_a_kill_leaves_one_of_each(broker, channel):
    declare(channel, "payments", dedup_window=HOUR_MS)
    sent = []

    def send_next():
        sent.append(str(len(sent)))
        publish(channel, "payments", sent[-1], message_id=sent[-1])

    kill_during(broker, send_next, rounds=100)
    channel = broker.channel(confirm=True)
    for name in sent:
        publish(channel, "payments", name, message_id=name)
    assert bodies(drain(channel, "payments")) == [name.encode() for name in sent]
