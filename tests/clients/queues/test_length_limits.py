"""x-max-length, x-max-length-bytes and the overflow modes."""

import pika.spec
import pytest

from support.messages import (
    Consumer,
    bodies,
    deaths,
    drain,
    get,
    is_accepted,
    numbered,
    publish,
    publish_backlog,
    sync,
    take,
)
from support.queues import declare, declare_with_dead_letters, ready_count, wait_until_ready
from support.waiting import pump_until

pytestmark = pytest.mark.confirms


@pytest.mark.parametrize(
    ("limit", "kept"),
    [
        ({"max_length": 3}, 3),
        ({"max_length": 0}, 0),
        ({"max_length_bytes": 25}, 2),
        ({"max_length_bytes": 9}, 0),
        ({"max_length": 1, "max_length_bytes": 25}, 1),
    ],
)
def test_oldest_messages_are_dropped(channel, queue_type, limit, kept):
    sent = numbered(5, size=10)
    declare_with_dead_letters(channel, "q", queue_type, **limit)
    publish(channel, "q", *sent, headers={"not counted": "x" * 100})
    dropped = take(channel, "dead", 5 - kept)
    assert bodies(dropped + drain(channel, "q")) == sent
    assert deaths(dropped[0]) == [("q", "maxlen", 1)]


@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_length_bytes": 25}])
@pytest.mark.parametrize(("mode", "dead"), [("reject-publish", 0), ("reject-publish-dlx", 1)])
def test_full_queue_nacks_until_there_is_room(channel, limit, mode, dead):
    sent = numbered(4, size=10)
    declare_with_dead_letters(channel, "q", overflow=mode, **limit)
    assert [is_accepted(channel, "q", body) for body in sent[:3]] == [True, True, False]
    assert bodies(take(channel, "q", 1)) == sent[:1]
    assert is_accepted(channel, "q", sent[3])
    assert bodies(drain(channel, "q")) == [sent[1], sent[3]]
    wait_until_ready(channel, "dead", dead)
    assert bodies(drain(channel, "dead")) == [sent[2]] * dead


def test_other_queues_keep_a_message_that_one_refuses(channel):
    declare(channel, "full", max_length=0, overflow="reject-publish")
    declare(channel, "open")
    assert not is_accepted(channel, "full", b"m", headers={"CC": ["open"]})
    assert get(channel, "open").body == b"m"


def test_unacked_messages_do_not_count(channel, queue_type):
    declare(channel, "q", queue_type, max_length=1)
    channel.basic_qos(prefetch_count=2)
    consumer = Consumer(channel, "q")
    publish(channel, "q", *numbered(4))
    assert bodies(consumer.wait(2)) == [b"0", b"1"]
    assert bodies(drain(channel, "q")) == [b"3"]


def test_requeue_into_a_full_queue_drops_the_head(channel):
    declare_with_dead_letters(channel, "q", max_length=1)
    publish(channel, "q", b"old")
    message = get(channel, "q")
    publish(channel, "q", b"new")
    channel.basic_reject(message.method.delivery_tag, requeue=True)
    assert get(channel, "dead").body == b"old"
    assert bodies(drain(channel, "q")) == [b"new"]


def test_mixed_publishes_are_each_settled_once(broker, channel):
    declare(channel, "open")
    declare(channel, "full", max_length=0, overflow="reject-publish")
    keys = ["open", "nowhere", "full"] * 100
    # The blocking channel waits for each confirm. The one beneath it lets them overlap.
    connection = broker.connect()
    publisher = connection.channel()._impl
    outstanding, outcomes, selected = set(range(1, len(keys) + 1)), {}, []

    def on_confirm(frame):
        last, multiple = frame.method.delivery_tag, frame.method.multiple
        assert last in outstanding
        for tag in [tag for tag in outstanding if tag <= last] if multiple else [last]:
            outstanding.remove(tag)
            outcomes[tag] = isinstance(frame.method, pika.spec.Basic.Ack)

    publisher.confirm_delivery(on_confirm, selected.append)
    pump_until(connection, lambda: selected)
    for key in keys:
        publish(publisher, key, b"m")
    pump_until(connection, lambda: not outstanding)
    assert outcomes == {tag: key != "full" for tag, key in enumerate(keys, 1)}
    assert ready_count(channel, "open") == 100


@pytest.mark.parametrize("limit", [{"max_length": 3000}, {"max_length_bytes": 300_000}])
def test_limit_holds_on_a_stored_backlog_after_a_kill(broker, channel, limit):
    sent = numbered(6000, size=100)
    declare(channel, "q", **limit)
    publish_backlog(broker, "q", sent[:5000])
    sync(channel)
    broker.restart(kill=True)
    channel = broker.channel()
    assert ready_count(channel, "q") == 3000
    publish_backlog(broker, "q", sent[5000:])
    assert bodies(Consumer(channel, "q", auto_ack=True).wait(3000)) == sent[3000:]
