"""Message TTLs and queue expiry."""

import time

import pika.exceptions
import pytest

from support.errors import channel_error
from support.messages import (
    Consumer,
    bodies,
    deaths,
    drain,
    get,
    is_routed,
    let_timers_run,
    numbered,
    publish,
    publish_backlog,
    take,
)
from support.queues import (
    declare,
    declare_bound,
    declare_with_dead_letters,
    ready_count,
    wait_until_ready,
)
from support.waiting import HOUR_MS, SIXTY_DAYS_MS, wait_for

pytestmark = pytest.mark.confirms


def is_gone(channel, queue):
    """Probes by publishing, the one use of a queue that does not renew it."""
    try:
        return not is_routed(channel, queue)
    except pika.exceptions.NackError:
        # RabbitMQ's answer to a publish that meets the queue as it goes.
        return False


@pytest.mark.parametrize(
    ("arguments", "expiration"),
    [
        ({"message_ttl": 150}, None),
        ({}, "150"),
        ({"message_ttl": 150}, str(HOUR_MS)),
        ({"message_ttl": HOUR_MS}, "150"),
    ],
)
def test_message_expires_at_the_shorter_ttl(channel, queue_type, arguments, expiration):
    declare_with_dead_letters(channel, "q", queue_type, **arguments)
    started = time.monotonic()
    publish(channel, "q", b"m", expiration=expiration)
    assert deaths(get(channel, "dead")) == [("q", "expired", 1)]
    assert time.monotonic() - started >= 0.14
    assert ready_count(channel, "q") == 0


def test_long_ttls_do_not_fire_now(channel, queue_type):
    # The second is 1 ms if it is cut to 32 bits.
    ttls = [SIXTY_DAYS_MS, 2**32 + 1]
    for ttl in ttls:
        declare(channel, f"queue-{ttl}", queue_type, message_ttl=ttl, expires=ttl)
        declare(channel, f"message-{ttl}", queue_type)
        publish(channel, f"queue-{ttl}", b"m")
        publish(channel, f"message-{ttl}", b"m", expiration=str(ttl))
    let_timers_run(channel, 100)
    for ttl in ttls:
        assert bodies(drain(channel, f"queue-{ttl}")) == [b"m"]
        assert get(channel, f"message-{ttl}").properties.expiration == str(ttl)


def test_ttl_zero_delivers_only_to_a_consumer_with_room(channel):
    declare_with_dead_letters(channel, "q", message_ttl=0)
    publish(channel, "q", b"no consumer")
    channel.basic_qos(prefetch_count=1)
    consumer = Consumer(channel, "q")
    publish(channel, "q", b"room", b"no room")
    assert bodies(take(channel, "dead", 2)) == [b"no consumer", b"no room"]
    assert bodies(consumer.wait(1)) == [b"room"]


def test_expired_message_behind_the_head_is_counted_but_not_delivered(channel):
    declare(channel, "q")
    publish(channel, "q", b"head")
    publish(channel, "q", b"expired", expiration="10")
    publish(channel, "q", b"tail")
    let_timers_run(channel, 50)
    assert ready_count(channel, "q") == 3
    assert bodies(drain(channel, "q")) == [b"head", b"tail"]


def test_next_message_expires_after_a_head_without_ttl_is_taken(channel, queue_type):
    declare_with_dead_letters(channel, "q", queue_type)
    publish(channel, "q", b"head")
    publish(channel, "q", b"next", expiration="200")
    assert get(channel, "q", auto_ack=True).body == b"head"
    assert get(channel, "dead").body == b"next"


def test_unacked_message_outlives_its_ttl_and_expires_on_requeue(channel):
    declare_with_dead_letters(channel, "q", message_ttl=200)
    consumer = Consumer(channel, "q")
    publish(channel, "q", b"m")
    [message] = consumer.wait(1)
    let_timers_run(channel, 250)
    assert ready_count(channel, "dead") == 0
    channel.basic_reject(message.method.delivery_tag, requeue=True)
    assert deaths(get(channel, "dead")) == [("q", "expired", 1)]
    assert len(consumer.wait(1)) == 1


@pytest.mark.parametrize(
    ("expiration", "reason"),
    [("soon", "no_integer"), ("", "no_integer"), ("-1", "{value_negative,-1}"), ("1.5", "")],
)
def test_bad_expiration_closes_the_channel(channel, expiration, reason):
    with channel_error(406, f"invalid expiration '{expiration}': {reason}"):
        publish(channel, "q", b"m", expiration=expiration)


def test_queue_expires_despite_publishes_and_dead_letters_nothing(channel, queue_type):
    declare_with_dead_letters(channel, "q", queue_type, expires=200)
    wait_for(lambda: is_gone(channel, "q"))
    assert ready_count(channel, "dead") == 0
    with channel_error(404):
        channel.queue_declare("q", passive=True)


@pytest.mark.parametrize("use", ["get", "redeclare"])
def test_use_renews_a_queue(channel, use):
    declare(channel, "q", expires=2000)
    channel.queue_bind("q", "amq.fanout")
    declare(channel, "unused", expires=3000)

    def renewed_until_the_other_expires():
        channel.basic_get("q") if use == "get" else declare(channel, "q", expires=2000)
        return is_gone(channel, "unused")

    wait_for(renewed_until_the_other_expires)
    # A queue that had expired and been declared anew would have lost its binding.
    assert is_routed(channel, "", exchange="amq.fanout")


def test_consumer_holds_off_expiry_until_it_is_cancelled(channel, queue_type):
    declare(channel, "q", queue_type, expires=2000)
    consumer = Consumer(channel, "q", auto_ack=True)
    let_timers_run(channel, 2100)
    assert not is_gone(channel, "q")
    channel.basic_cancel(consumer.tag)
    wait_for(lambda: is_gone(channel, "q"))


def test_queue_still_expires_after_a_kill(broker, channel):
    declare(channel, "q", expires=500)
    broker.restart(kill=True)
    channel = broker.channel(confirm=True)
    wait_for(lambda: is_gone(channel, "q"))


@pytest.mark.leveret_only
def test_message_that_expired_while_down_follows_exchange_bindings(broker, channel, queue_type):
    for exchange in ("outer", "inner"):
        channel.exchange_declare(exchange, "fanout", durable=True)
    declare(channel, "q", queue_type, message_ttl=800, dead_letter_exchange="outer")
    channel.exchange_bind("inner", "outer")
    declare_bound(channel, "dead", "inner")
    publish(channel, "q", b"m")
    due = time.monotonic() + 0.85
    broker.kill()
    wait_for(lambda: time.monotonic() > due)

    broker.start()
    channel = broker.channel()
    assert drain(channel, "q") == []
    assert deaths(get(channel, "dead")) == [("q", "expired", 1)]


def test_stored_backlog_expires_in_order(broker, channel):
    backlog = numbered(10_000, size=200)
    declare_with_dead_letters(channel, "q")
    publish(channel, "q", b"head")
    publish_backlog(broker, "q", backlog, expiration="1")
    broker.restart()
    channel = broker.channel()
    assert get(channel, "q", auto_ack=True).body == b"head"
    wait_until_ready(channel, "dead", len(backlog))
    assert bodies(Consumer(channel, "dead", auto_ack=True).wait(len(backlog))) == backlog


def test_get_does_not_count_what_expired_behind_its_message(channel):
    declare(channel, "q")
    publish(channel, "q", b"first")
    publish(channel, "q", b"expired", expiration="0")
    publish(channel, "q", b"last")
    assert get(channel, "q").method.message_count == 1
