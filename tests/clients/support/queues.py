"""Declaring queues, and asking the broker about them."""

from typing import Any

import pika
import pika.exceptions

from support.waiting import wait_for


def x_arguments(**arguments):
    """Spells `max_length=1` as `x-max-length`."""
    return {"x-" + name.replace("_", "-"): value for name, value in arguments.items()}


def queue_definition(name, vhost="/", **arguments):
    """A durable queue, as a definitions file has it."""
    return {"vhost": vhost, "name": name, "durable": True, "arguments": x_arguments(**arguments)}


def declare(channel, queue, queue_type="classic", **arguments):
    """Declares a durable queue, with arguments spelt as for `x_arguments`."""
    arguments = x_arguments(queue_type=queue_type, **arguments)
    channel.queue_declare(queue, durable=True, arguments=arguments)


def declare_with_dead_letters(channel, queue, queue_type="classic", **arguments):
    """Declares a queue whose dead letters go to the queue `dead`."""
    declare(channel, "dead")
    route = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}
    declare(channel, queue, queue_type, **route, **arguments)


def declare_bound(channel, queue, exchange, key="", arguments=None):
    declare(channel, queue)
    channel.queue_bind(queue, exchange, key, arguments)


def ready_count(channel: Any, queue: str) -> int:
    return channel.queue_declare(queue, passive=True).method.message_count


def wait_until_ready(channel: Any, queue: str, count: int) -> None:
    wait_for(lambda: ready_count(channel, queue) == count)


def queue_exists(connection: Any, queue: str) -> bool:
    channel = connection.channel()
    try:
        channel.queue_declare(queue, passive=True)
    except pika.exceptions.ChannelClosedByBroker as error:
        return error.reply_code != 404
    channel.close()
    return True


def wait_until_deleted(connection: Any, queue: str) -> None:
    wait_for(lambda: not queue_exists(connection, queue))
