"""Steps that the extension tests share."""

import contextlib
import threading

import pika
import pika.exceptions

from harness import get, ready_count, wait_for

HOUR_MS = 3_600_000
SIXTY_DAYS_MS = 60 * 24 * HOUR_MS


def x_arguments(**arguments):
    """Spells `max_length=1` as `x-max-length`."""
    return {"x-" + name.replace("_", "-"): value for name, value in arguments.items()}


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


def publish(channel, key, *bodies, exchange="", mandatory=False, **properties):
    """Publishes each body, as persistent unless `delivery_mode` says otherwise."""
    properties = pika.BasicProperties(**{"delivery_mode": 2} | properties)
    for body in bodies:
        channel.basic_publish(exchange, key, body, properties, mandatory)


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


def numbered(count, size=0):
    return [(b"%d" % number).ljust(size) for number in range(count)]


def take(channel, queue, count):
    """Waits for `count` messages and removes them."""
    return [get(channel, queue, auto_ack=True) for _ in range(count)]


def reject_next(channel, queue, requeue=False):
    message = get(channel, queue)
    channel.basic_reject(message.method.delivery_tag, requeue=requeue)
    return message


def wait_for_count(channel, queue, count):
    wait_for(lambda: ready_count(channel, queue) == count)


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


def kill_during(broker, action, rounds):
    """Kills the broker while `action` repeats, after `rounds` calls, and starts it again.

    Returns how many calls finished.
    """
    finished = 0

    def repeat():
        nonlocal finished
        with contextlib.suppress(pika.exceptions.AMQPError):
            while True:
                action()
                finished += 1

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    wait_for(lambda: finished >= rounds)
    broker.kill()
    thread.join()
    broker.start()
    return finished
