"""Delivery counts, delivery limits and delayed retries."""

import time

import pytest

from support.errors import channel_error
from support.messages import (
    Consumer,
    bodies,
    deaths,
    drain,
    get,
    header,
    numbered,
    publish,
    reject_next,
    sync,
    take,
)
from support.queues import declare, declare_with_dead_letters, ready_count, wait_until_ready
from support.waiting import HOUR_MS

pytestmark = pytest.mark.confirms


@pytest.fixture(params=[pytest.param("classic", marks=pytest.mark.leveret_only), "quorum"])
def queue_type(request):
    return request.param


def give_back(channel, message, how):
    if how == "close":
        channel.connection.close()
    else:
        getattr(channel, f"basic_{how}")(message.method.delivery_tag, requeue=True)


@pytest.mark.parametrize("how", ["reject", "nack", "close"])
def test_limit_allows_one_more_delivery_than_it_names(broker, channel, queue_type, how):
    declare_with_dead_letters(channel, "q", queue_type, delivery_limit=2)
    publish(channel, "q", b"poison")
    counts = []
    for _ in range(3):
        worker = broker.channel()
        message = get(worker, "q")
        counts.append(header(message, "x-delivery-count"))
        give_back(worker, message, how)
    assert counts == [None, 1, 2]
    assert deaths(get(channel, "dead")) == [("q", "delivery_limit", 1)]
    assert ready_count(channel, "q") == 0


def test_limit_without_an_exchange_drops_the_message(channel, queue_type):
    declare(channel, "q", queue_type, delivery_limit=0)
    publish(channel, "q", b"poison", b"next")
    reject_next(channel, "q", requeue=True)
    assert bodies(drain(channel, "q")) == [b"next"]


def test_plain_classic_queue_adds_no_count(channel):
    declare(channel, "q")
    publish(channel, "q", b"m")
    reject_next(channel, "q", requeue=True)
    message = get(channel, "q")
    assert (message.method.redelivered, message.properties.headers) == (True, None)


def test_quorum_default_limit_is_twenty(channel):
    declare_with_dead_letters(channel, "q", "quorum")
    publish(channel, "q", b"poison")
    for _ in range(21):
        reject_next(channel, "q", requeue=True)
    assert deaths(get(channel, "dead")) == [("q", "delivery_limit", 1)]


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param({}, marks=pytest.mark.leveret_only, id="default limit and no exchange"),
        pytest.param({"delivery_limit": -1, "dead_letter_exchange": "x"}, id="unlimited"),
    ],
)
def test_quorum_message_outlives_twenty_returns(channel, arguments):
    declare(channel, "q", "quorum", **arguments)
    publish(channel, "q", b"m")
    for _ in range(25):
        reject_next(channel, "q", requeue=True)
    assert header(get(channel, "q"), "x-delivery-count") == 25


def test_prefetch_neither_leaks_nor_is_exceeded(channel, queue_type):
    declare_with_dead_letters(channel, "q", queue_type, delivery_limit=1)
    channel.basic_qos(prefetch_count=3)
    consumer = Consumer(channel, "q")
    publish(channel, "q", *numbered(20))
    for settled in range(40):
        messages = consumer.wait(settled + 1)
        assert len(messages) <= settled + 3
        channel.basic_reject(messages[settled].method.delivery_tag, requeue=True)
    wait_until_ready(channel, "dead", 20)

    publish(channel, "q", *numbered(5))
    assert bodies(consumer.wait(43)[40:]) == numbered(3)
    assert ready_count(channel, "q") == 2


@pytest.mark.parametrize("kill", [False, True])
def test_count_survives_a_restart(broker, channel, queue_type, kill):
    declare_with_dead_letters(channel, "q", queue_type, delivery_limit=2)
    publish(channel, "q", b"poison")
    for _ in range(2):
        reject_next(channel, "q", requeue=True)
    wait_until_ready(channel, "q", 1)
    sync(channel)
    broker.restart(kill=kill)
    channel = broker.channel()
    message = reject_next(channel, "q", requeue=True)
    assert (message.method.redelivered, header(message, "x-delivery-count")) == (True, 2)
    assert deaths(get(channel, "dead")) == [("q", "delivery_limit", 1)]


# Delayed retries came with RabbitMQ 4.3.
@pytest.mark.leveret_only
class TestDelayedRetry:
    def test_delay_grows_with_the_count(self, channel, queue_type):
        declare(channel, "q", queue_type, **retry("all", 100, HOUR_MS))
        publish(channel, "q", b"m")
        message = get(channel, "q")
        for count in (1, 2, 3):
            started = time.monotonic()
            give_back(channel, message, "reject")
            message = get(channel, "q")
            assert time.monotonic() - started >= 0.1 * count - 0.01
            assert header(message, "x-delivery-count") == count

    def test_delay_stops_growing_at_the_maximum(self, channel, queue_type):
        declare(channel, "q", queue_type, **retry("all", 50, 50))
        publish(channel, "q", b"m")
        started = time.monotonic()
        for _ in range(13):
            reject_next(channel, "q", requeue=True)
        # Twelve delays take 0.6 s with the maximum, and 3.9 s without.
        assert 0.55 <= time.monotonic() - started < 3.5

    @pytest.mark.parametrize(
        ("kind", "how", "delayed"),
        [
            ("all", "reject", True),
            ("all", "nack", True),
            ("failed", "reject", True),
            ("failed", "nack", False),
            ("returned", "reject", False),
            ("returned", "nack", True),
            ("disabled", "reject", False),
        ],
    )
    def test_type_chooses_what_waits_while_others_pass(self, channel, kind, how, delayed):
        declare(channel, "q", "quorum", **retry(kind, HOUR_MS, HOUR_MS))
        publish(channel, "q", b"returned", b"next")
        give_back(channel, get(channel, "q"), how)
        assert bodies(drain(channel, "q")) == ([b"next"] if delayed else [b"returned", b"next"])

    def test_waiting_consumer_is_woken_until_the_limit(self, channel, queue_type):
        declare_with_dead_letters(
            channel, "q", queue_type, delivery_limit=2, **retry("all", 20, 40)
        )
        consumer = Consumer(channel, "q")
        publish(channel, "q", b"poison")
        for count in (1, 2, 3):
            give_back(channel, consumer.wait(count)[-1], "reject")
        assert deaths(get(channel, "dead")) == [("q", "delivery_limit", 1)]

    def test_waiting_message_survives_a_kill_with_its_delay(self, broker, channel, queue_type):
        declare(channel, "q", queue_type, **retry("all", 1000, 1000))
        publish(channel, "q", b"m")
        started = time.monotonic()
        reject_next(channel, "q", requeue=True)
        sync(channel)
        broker.restart(kill=True)
        [message] = take(broker.channel(), "q", 1)
        assert time.monotonic() - started >= 0.99
        assert (message.body, header(message, "x-delivery-count")) == (b"m", 1)

    @pytest.mark.parametrize(
        ("name", "value"), [("type", "sometimes"), ("type", 1), ("min", -1), ("max", "long")]
    )
    def test_bad_argument_is_named(self, channel, name, value):
        arguments = retry("all", 10, 20) | {f"delayed_retry_{name}": value}
        with channel_error(406, f"x-delayed-retry-{name}"):
            declare(channel, "q", "quorum", **arguments)


def retry(kind, min_ms, max_ms):
    return {"delayed_retry_type": kind, "delayed_retry_min": min_ms, "delayed_retry_max": max_ms}
