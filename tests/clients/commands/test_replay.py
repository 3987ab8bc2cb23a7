"""`leveret replay`: dead letters go back to the queue that they died in."""

import pytest

from support.commands import as_json, leveret, rows, start_command
from support.messages import (
    Consumer,
    bodies,
    deaths,
    drain,
    numbered,
    publish,
    publish_backlog,
    reject_next,
)
from support.queues import declare, declare_with_dead_letters, ready_count, wait_until_ready
from support.waiting import HOUR_MS, wait_for

pytestmark = [pytest.mark.confirms, pytest.mark.leveret_only]


def kill_all(channel, queue, *contents, **properties):
    publish(channel, queue, *contents, **properties)
    for _ in contents:
        reject_next(channel, queue)


def test_a_dead_letter_returns_to_its_queue_and_not_to_the_siblings(broker, channel):
    for queue in ("billing", "shipping"):
        declare_with_dead_letters(channel, queue)
        channel.queue_bind(queue, "amq.topic", "order.#")
    publish(channel, "order.created", "1", exchange="amq.topic")
    reject_next(channel, "billing")
    drain(channel, "shipping")
    wait_until_ready(channel, "dead", 1)
    assert "1 billing" in rows(leveret(broker, "replay", "dead"))

    broker.restart(kill=True)
    channel = broker.channel()
    assert (ready_count(channel, "dead"), ready_count(channel, "shipping")) == (0, 0)
    [message] = drain(channel, "billing")
    assert (message.method.exchange, message.method.routing_key) == ("amq.topic", "order.created")
    assert deaths(message) == [("billing", "rejected", 1)]


def test_a_filter_chooses_and_a_dry_run_only_counts(broker, channel):
    declare_with_dead_letters(channel, "billing")
    declare_with_dead_letters(channel, "shipping")
    kill_all(channel, "billing", "1", "2", "3")
    kill_all(channel, "shipping", "4")
    wait_until_ready(channel, "dead", 4)
    replay = ("replay", "dead", "--filter", "body > 1")
    rehearsed = as_json(broker, *replay, "--dry-run")
    assert rehearsed["by_queue"] == {"billing": 2, "shipping": 1}
    assert ready_count(channel, "dead") == 4
    assert as_json(broker, *replay) == rehearsed
    assert bodies(drain(channel, "billing")) == [b"2", b"3"]
    assert bodies(drain(channel, "dead")) == [b"1"]


def test_deduplication_does_not_swallow_a_replayed_message(broker, channel):
    declare_with_dead_letters(channel, "billing", dedup_window=HOUR_MS)
    kill_all(channel, "billing", "1", message_id="p1")
    wait_until_ready(channel, "dead", 1)
    leveret(broker, "replay", "dead")
    assert bodies(drain(channel, "billing")) == [b"1"]


def test_what_cannot_go_back_stays_and_is_reported(broker, channel):
    declare_with_dead_letters(channel, "gone")
    declare_with_dead_letters(channel, "small", max_length=1, overflow="reject-publish")
    publish(channel, "dead", "alive")
    kill_all(channel, "gone", "orphan")
    kill_all(channel, "small", "fits")
    kill_all(channel, "small", "too many")
    wait_until_ready(channel, "dead", 4)
    channel.queue_delete("gone")
    assert as_json(broker, "replay", "dead", status=1)["skipped"] == {
        "not a dead letter": 1,
        "the queue 'gone' is missing or exclusive": 1,
        "the queue 'small' is full": 1,
    }
    assert bodies(drain(channel, "dead")) == [b"alive", b"orphan", b"too many"]


def test_a_kill_in_the_middle_neither_loses_nor_doubles_a_message(broker, channel):
    letters = numbered(8000)
    declare(channel, "billing")
    declare(channel, "dead")
    publish_backlog(broker, "dead", letters, headers={"x-death": [{"queue": "billing"}]})
    with start_command(broker, "replay", "dead") as replay:
        wait_for(lambda: ready_count(channel, "billing"))
        broker.kill()
        replay.communicate()
    broker.start()
    channel = broker.channel()
    assert ready_count(channel, "billing") + ready_count(channel, "dead") == len(letters)
    leveret(broker, "replay", "dead")
    assert ready_count(channel, "dead") == 0
    assert ready_count(channel, "billing") == len(letters)
    assert bodies(Consumer(channel, "billing", auto_ack=True).wait(len(letters))) == letters


def test_a_move_pushes_nothing_out_of_a_drop_head_queue(broker, channel):
    declare(channel, "from")
    declare(channel, "to", max_length=2)
    publish(channel, "to", "1")
    publish(channel, "from", "2", "3")
    assert "is full" in leveret(broker, "browse", "from", "--move-to", "to", "--all", status=1)
    assert (ready_count(channel, "from"), ready_count(channel, "to")) == (1, 2)
