"""Publishing, receiving and reading messages with pika."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pika
import pika.exceptions

from support.queues import declare, x_arguments
from support.waiting import pump_until, wait_for

MIB = 1 << 20
PERSISTENT = pika.BasicProperties(delivery_mode=2)


class Message(NamedTuple):
    method: Any
    properties: Any
    body: bytes


class Consumer:
    """A consumer that keeps what it is sent. `options` go to `basic_consume`."""

    def __init__(self, channel: Any, queue: str, **options: Any) -> None:
        self.channel = channel
        self.messages: list[Message] = []
        self.tag = channel.basic_consume(
            queue, lambda _, *message: self.messages.append(Message(*message)), **options
        )

    def wait(self, count: int) -> list[Message]:
        """Returns all messages so far, once there are at least `count`."""
        pump_until(self.channel.connection, lambda: len(self.messages) >= count)
        return list(self.messages)


def consumer_on_new_connection(broker, prefetch=0, queue="q", **arguments):
    """A consumer with arguments spelt as for `x_arguments`."""
    channel = broker.channel()
    channel.basic_qos(prefetch_count=prefetch)
    return Consumer(channel, queue, arguments=x_arguments(**arguments))


def numbered(*bounds: int, size: int = 0) -> list[bytes]:
    """One distinct body for each number in `range(*bounds)`, padded to `size` bytes."""
    return [(b"%d" % number).ljust(size) for number in range(*bounds)]


def publish(channel, key, *bodies, exchange="", mandatory=False, **properties):
    """Publishes each body, as persistent unless `delivery_mode` says otherwise."""
    properties = pika.BasicProperties(**{"delivery_mode": 2} | properties)
    for body in bodies:
        channel.basic_publish(exchange, key, body, properties, mandatory)


def publish_all(channel: Any, queue: str, contents: Sequence[bytes]) -> None:
    """Publishes persistent messages straight to a queue."""
    publish(channel, queue, *contents)


def publish_backlog(broker, key, bodies, **options):
    """Publishes without a round trip for each message, and returns once all are stored."""
    channel = broker.channel()
    channel.tx_select()
    for start in range(0, len(bodies), 500):
        publish(channel, key, *bodies[start : start + 500], **options)
        channel.tx_commit()
    channel.connection.close()


def is_routed(channel, key, body=b"probe", **options):
    try:
        publish(channel, key, body, mandatory=True, **options)
    except pika.exceptions.UnroutableError:
        return False
    return True


def is_accepted(channel, key, body, **options):
    try:
        publish(channel, key, body, **options)
    except pika.exceptions.NackError:
        return False
    return True


def get(channel: Any, queue: str, auto_ack: bool = False) -> Message:
    """Waits for the queue's next message."""

    def attempt() -> Message | None:
        message = Message(*channel.basic_get(queue, auto_ack=auto_ack))
        return message if message.method else None

    return wait_for(attempt)


def take(channel, queue, count):
    """Waits for `count` messages and removes them."""
    return [get(channel, queue, auto_ack=True) for _ in range(count)]


def drain(channel: Any, queue: str) -> list[Message]:
    """Takes every message that is ready."""
    messages = []
    while (message := Message(*channel.basic_get(queue, auto_ack=True))).method:
        messages.append(message)
    return messages


def reject_next(channel, queue, requeue=False):
    message = get(channel, queue)
    channel.basic_reject(message.method.delivery_tag, requeue=requeue)
    return message


def bodies(messages: Sequence[Message]) -> list[bytes]:
    return [message.body for message in messages]


def header(message, name):
    return (message.properties.headers or {}).get(name)


def deaths(message):
    """The queue, reason and count of each `x-death` entry."""
    return [(d["queue"], d["reason"], d["count"]) for d in header(message, "x-death")]


def let_timers_run(channel, milliseconds):
    """Returns once the broker has fired a timer that was set now for `milliseconds`."""
    declare(channel, "timer-fired")
    declare(channel, "timer", dead_letter_exchange="", dead_letter_routing_key="timer-fired")
    publish(channel, "timer", b"", expiration=str(milliseconds))
    take(channel, "timer-fired", 1)


def sync(channel):
    """Returns once all that the channel has done is on disk, as the journal is written in order."""
    declare(channel, "sync")
    publish(channel, "sync", b"")
